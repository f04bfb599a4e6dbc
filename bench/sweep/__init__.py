"""`python -m bench sweep`: every feature through each interface, on tables of many kinds."""
