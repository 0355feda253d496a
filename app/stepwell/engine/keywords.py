"""Keyword arguments that LangGraph still takes under an older name, or lets pass."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

_NEW_NAMES = {
    "checkpoint_during": "durability",
    "config_schema": "context_schema",
    "input": "input_schema",
    "output": "output_schema",
    "retry": "retry_policy",
}


def recognised(given: Mapping[str, Any], known: Collection[str]) -> Any:
    """The `known` arguments, under their current names. Each of the others earns a warning."""
    options = {name: value for name, value in given.items() if name in known}
    for name in given.keys() - options.keys():
        value, new = given[name], _NEW_NAMES.get(name)
        if new is None or new not in known:
            warnings.warn(f"The argument {name!r} has no effect. The options are {sorted(known)}.", stacklevel=3)
            continue
        warnings.warn(f"The argument {name!r} is deprecated. Use {new!r}.", DeprecationWarning, stacklevel=3)
        if value is not None and options.get(new) is None:
            options[new] = ("async" if value else "exit") if new == "durability" else value
    return options
