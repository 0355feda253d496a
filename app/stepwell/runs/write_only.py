"""The secrets of assistants and crons, which clients can set and never read."""

import json
from collections.abc import Collection
from typing import Any

from stepwell.config import is_secret
from stepwell.registry.secrets import without_secrets
from stepwell.runs.records import Json

HOLDERS = ("config", "context")


def concealed(record: Json, listed: Collection[str]) -> Json:
    return record | {name: without_secrets(record[name], listed) for name in HOLDERS if name in record}


def with_secrets_kept(changes: Json, old: Json, listed: Collection[str]) -> Json:
    """A client that sends back what it read must not lose what it could not see. A null removes a secret."""
    changes = dict(changes)
    if "config" in changes:
        changes["config"] = {"configurable": {}, **changes["config"]}
    changes |= {name: _keep(changes[name], old.get(name), listed) for name in HOLDERS if name in changes}
    if "config" in changes and not changes["config"]["configurable"]:
        del changes["config"]["configurable"]
    return changes


def _keep(new: Any, old: Any, listed: Collection[str]) -> Any:
    if isinstance(new, list) and isinstance(old, list):
        return [_keep(item, before, listed) for item, before in zip(new, _counterparts(new, old, listed), strict=True)]
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    secret = {key for key in (*old, *new) if is_secret(key) or key in listed}
    merged = {key: value if key in secret else _keep(value, old.get(key), listed) for key, value in new.items()}
    merged |= {key: value for key, value in old.items() if key in secret and key not in new}
    return {key: value for key, value in merged.items() if value is not None or key not in secret}


def _counterparts(new: list[Any], old: list[Any], listed: Collection[str]) -> list[Any]:
    """For each item, the old one that looks the same. Failing that, the one whose place it took, if it was edited."""

    def look(item: Any) -> str:
        return json.dumps(without_secrets(item, listed), sort_keys=True)

    places: dict[str, list[int]] = {}
    for place in reversed(range(len(old))):
        places.setdefault(look(old[place]), []).append(place)
    matches = [same.pop() if (same := places.get(look(item))) else None for item in new]
    edited = set(range(len(old))) - set(matches) if len(new) == len(old) else set()
    return [old[match] if match is not None else old[n] if n in edited else None for n, match in enumerate(matches)]
