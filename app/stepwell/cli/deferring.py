"""Imports a library without a large part that stepwell does not use. That part loads when something does use it."""

import importlib
import sys


def import_sparingly(name: str) -> None:
    mode, chooser = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(_can_wait)
    sys.set_lazy_imports("all")
    try:
        importlib.import_module(name)
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(chooser)


def _can_wait(importer: str | None, imported: str, names: tuple[str, ...] | None) -> bool:
    """The models of LangSmith's REST API, which langchain-core brings in, and what PgQueuer exports from its top."""
    return imported.startswith("langsmith.types") or importer == "pgqueuer"


import_sparingly("langsmith.run_trees")
