"""The `jaxreg` command."""

from jaxreg.cli.app import main

__all__ = ["main"]
