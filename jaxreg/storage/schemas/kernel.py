"""The schemas of this family are still to be written, so its models cannot be saved yet."""

from jaxreg.storage.schemas.base import Schema

SCHEMAS: dict[str, Schema] = {}
