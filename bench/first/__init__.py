"""`python -m bench first`: what a user waits for, from `python` to exit."""
