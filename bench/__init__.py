"""Benchmarks of jaxreg beside its peers. Run `python -m bench --help`."""
