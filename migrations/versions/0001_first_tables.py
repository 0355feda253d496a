"""The first tables."""

import importlib
import pkgutil

from stepwell.db import schema
from stepwell.db.schema.base import metadata

revision = "0001"
down_revision = None


def upgrade(op):
    for module in pkgutil.iter_modules(schema.__path__):
        importlib.import_module(f"{schema.__name__}.{module.name}")
    metadata.create_all(op.get_bind())
