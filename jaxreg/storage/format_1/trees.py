"""The migrations of this family are still to be written."""

from jaxreg.storage.format_1.records import Migration

MIGRATIONS: dict[str, Migration] = {}
