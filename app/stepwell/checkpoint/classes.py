"""How stored data names a class, and how the name is found again without running what it says."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from weakref import WeakValueDictionary

UNREACHABLE = "*"
"""Ends the name of a class that is no attribute of its module, such as one defined in a function."""

_packages = {"langchain_core", "stepwell.types"}
_project_roots: set[str] = set()
_unreachable: WeakValueDictionary[str, type] = WeakValueDictionary()


def allow_modules(prefixes: Iterable[str]) -> None:
    """Let loading import these modules, and those below them, when stored data holds one of their classes."""
    _packages.update([prefixes] if isinstance(prefixes, str) else prefixes)


def allow_project(root: str | Path) -> None:
    """Let loading import the modules and packages that lie directly in this folder, which is on `sys.path`."""
    _project_roots.add(str(Path(root).resolve()))


def name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    return name if _attribute(sys.modules.get(cls.__module__), cls.__qualname__) is cls else name + UNREACHABLE


def remember(name: str, cls: type) -> None:
    """Of several unreachable classes with one name, the one that was stored last is the one that is loaded."""
    _unreachable[name] = cls


def find_class(name: str) -> type | None:
    if found := _unreachable.get(name):
        return found
    module_name, _, path = name.removesuffix(UNREACHABLE).partition(":")
    module = sys.modules.get(module_name) or _import_if_allowed(module_name)
    found = _attribute(module, path)
    if found is None and name.endswith(UNREACHABLE):
        namesakes = [cls for cls in _all_classes() if cls.__qualname__ == path and cls.__module__ == module_name]
        if namesakes:
            found = _unreachable[name] = namesakes[-1]
    # `Box[int]` exists only once somebody has spelt it, and until then `Box` holds the same data.
    return found or _attribute(module, path.partition("[")[0])


def _attribute(module: ModuleType | None, path: str) -> type | None:
    found: object = module
    for part in path.split("."):
        # Not getattr: a module's `__getattr__` or a descriptor would run code.
        found = vars(found).get(part) if isinstance(found, ModuleType | type) else None
    return found if isinstance(found, type) else None


def _all_classes() -> Iterator[type]:
    waiting: list[type] = [object]
    seen = set()
    for cls in waiting:
        if id(cls) not in seen:
            seen.add(id(cls))
            waiting += type.__subclasses__(cls)
            yield cls


def _import_if_allowed(module_name: str) -> ModuleType | None:
    parts = module_name.split(".")
    if "__main__" in parts or not all(part.isidentifier() for part in parts):
        return None
    listed = any(f"{module_name}.".startswith(f"{package}.") for package in _packages)
    if not listed and not PathFinder.find_spec(parts[0], [*_project_roots]):
        return None
    try:
        return importlib.import_module(module_name)
    except ImportError:
        return None
