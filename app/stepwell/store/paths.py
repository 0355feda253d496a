"""Picks the texts to embed out of a value: `title`, `author.name`, `parts[0]`, `parts[*].text`, `{a,b.c}`, `*`, `$`."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_STEP = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^.\[{]+")
_POSITION = re.compile(r"\[(-?\d+)\]")


def texts_at(value: Any, path: str) -> list[str]:
    steps = [] if path == "$" else _STEP.findall(path)
    return [_as_text(found) for found in _follow(value, steps) if found is not None]


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(_with_text_keys(value), sort_keys=True, ensure_ascii=False, default=str)
    return str(value)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _with_text_keys(entry) for key, entry in value.items()}
    return [_with_text_keys(entry) for entry in value] if isinstance(value, list | tuple) else value


def _follow(value: Any, steps: list[str]) -> list[Any]:
    found = [value]
    for step in steps:
        found = [child for parent in found for child in _children(parent, step)]
    return found


def _children(value: Any, step: str) -> Iterator[Any]:
    if step.startswith("{"):
        for path in step[1:-1].split(","):
            yield from _follow(value, _STEP.findall(path.strip()))
    elif isinstance(value, Mapping):
        yield from value.values() if step == "*" else [value.get(step)]
    elif isinstance(value, list | tuple):
        if step in ("*", "[*]"):
            yield from value
        elif (position := _POSITION.fullmatch(step)) and -len(value) <= int(position[1]) < len(value):
            yield value[int(position[1])]
