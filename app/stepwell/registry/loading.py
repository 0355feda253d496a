"""Import what a config names: `./file.py:name` or `package.module:name`.

Checkpoints name classes by module, so a file's module name must be the same wherever the project is checked out.
A file gets the name that the project's own `import` statements would use for it, and so runs only once.
Where it has no such name, or something else has taken it, it gets its path from the root, under `stepwell_project`.
"""

import importlib
import os
import sys
import traceback
from difflib import get_close_matches
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from stepwell.checkpoint.classes import allow_modules
from stepwell.registry.project import Project, ProjectError, is_file, is_package, make_importable, split_reference

PRIVATE_PACKAGE = "stepwell_project"


def load_object(project: Project, reference: str) -> Any:
    source, name = split_reference(reference)
    if not (source and name):
        raise ProjectError(f"{reference!r} should look like './file.py:name' or 'package.module:name'.")
    file = project.path(source) if is_file(source) else None
    if file and not (file.is_file() and file.suffix == ".py"):
        raise ProjectError(f"There is no Python file {file}.")
    try:
        found: Any = _import_file(project, file) if file else importlib.import_module(source)
        for part in name.split("."):
            if not hasattr(found, part):
                similar = get_close_matches(part, dir(found), n=1)
                raise ProjectError(f"{source} has no {name!r}." + "".join(f" Did you mean {s!r}?" for s in similar))
            found = getattr(found, part)
    except ProjectError:
        raise
    except (Exception, SystemExit) as error:
        raise ProjectError(f"Cannot import {source}: {describe_failure(error)}") from error
    return found


def describe_failure(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if _is_users(frame.filename)]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places, message = [(error.filename, error.lineno)], error.msg
    where = "".join(f" ({file}, line {line})" for file, line in places[-1:])
    return f"{type(error).__name__}: {message}{where}"


def _is_users(filename: str) -> bool:
    file = Path(filename)
    libraries = (Path(os.__file__).parent, Path(__file__).parents[1])
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return file.is_absolute() and not is_installed and not any(map(file.is_relative_to, libraries))


def _import_file(project: Project, file: Path) -> ModuleType:
    target = file.parent if file.name == "__init__.py" else file
    outside = target.parent
    while outside != project.root and is_package(outside):
        outside = outside.parent
    make_importable(outside)  # As for a script: the file can import its neighbours.
    importlib.invalidate_caches()

    nearest_first = sorted(filter(outside.is_relative_to, project.import_folders()), reverse=True)
    bases = [*nearest_first, outside] if is_package(target.parent) or not nearest_first else nearest_first
    for base in bases:
        if not is_package(base) and (name := _importable_name(base, target)):
            module = importlib.import_module(name)
            if _lives_at(module.__spec__, target):
                return module
    return _import_privately(project.root, target)


def _importable_name(base: Path, target: Path) -> str | None:
    parts = target.relative_to(base).parts
    names = [part.removesuffix(".py") for part in parts]
    if all(map(str.isidentifier, names)) and _lives_at(find_spec(names[0]), base / parts[0]):
        return ".".join(names)
    return None


def _lives_at(spec: ModuleSpec | None, path: Path) -> bool:
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return any(place and Path(place).resolve() == path.resolve() for place in places)


def _import_privately(root: Path, target: Path) -> ModuleType:
    allow_modules([PRIVATE_PACKAGE])
    name, path = PRIVATE_PACKAGE, root
    module = _import_as(name, path, run=target.is_relative_to(root))
    for part in Path(os.path.relpath(target, root)).parts:
        name, path = f"{name}.{part.removesuffix('.py').replace('.', '_')}", Path(os.path.normpath(path / part))
        module = _import_as(name, path, run=target.is_relative_to(path))
    return module


def _import_as(name: str, path: Path, *, run: bool) -> ModuleType:
    """Import a file or a folder. A folder that is only passed through is not `run`, even if it is a package."""
    if name in sys.modules and _lives_at(sys.modules[name].__spec__, path):
        return sys.modules[name]
    for stale in [loaded for loaded in sys.modules if loaded.startswith(f"{name}.")]:
        del sys.modules[stale]  # Another project in this process had the name.
    code = path / "__init__.py" if path.is_dir() else path
    spec = spec_from_file_location(name, code) if run and code.is_file() else None
    if spec is None:
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = [str(path)]
    module = sys.modules[name] = module_from_spec(spec)
    try:
        if spec.loader:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
