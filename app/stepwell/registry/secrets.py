"""Values that a node may read, and that nothing may store or show."""

from collections.abc import Collection, Iterator
from typing import Any

from stepwell.config import is_secret

SHORTEST = 4
"""Blanking a shorter value out of a message would blank ordinary words too."""


def without_secrets(value: Any, listed: Collection[str]) -> Any:
    if isinstance(value, list):
        return [without_secrets(item, listed) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: without_secrets(item, listed) for key, item in value.items() if not _is_secret(key, listed)}


class Redactor:
    """Takes a run's secrets out of its errors: a provider often quotes the key that it refused."""

    def __init__(self, holders: list[Any], listed: Collection[str]) -> None:
        self.secrets = sorted(set(_find(holders, listed)), key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        return text

    def scrub(self, error: BaseException) -> None:
        seen: list[BaseException] = []
        link: BaseException | None = error
        while link is not None and link not in seen:
            seen.append(link)
            link.args = tuple(self.text(part) if isinstance(part, str) else part for part in link.args)
            link = link.__cause__ or link.__context__


def _is_secret(key: str, listed: Collection[str]) -> bool:
    return is_secret(key) or key in listed


def _find(value: Any, listed: Collection[str]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _find(item, listed)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str) and len(item) >= SHORTEST and _is_secret(key, listed):
                yield item
            yield from _find(item, listed)
