"""Finding personal data in text, and what to put in its place."""

import hashlib
import ipaddress
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict

from langchain_core.exceptions import ModelError

RedactionStrategy = Literal["block", "redact", "mask", "hash"]


class PIIMatch(TypedDict):
    type: str
    value: str
    start: int
    end: int


Detector = Callable[[str], Sequence[Any]]


class PIIDetectionError(ModelError):
    """Text held personal data of a kind that is blocked. The message does not repeat the data."""

    def __init__(self, pii_type: str, matches: Sequence[PIIMatch]) -> None:
        self.pii_type = pii_type
        self.matches = list(matches)
        super().__init__(f"Blocked: the text holds {len(matches)} match(es) for {pii_type}.")


def pattern_detector(pii_type: str, pattern: str, accept: Callable[[str], bool] = bool) -> Detector:
    compiled = re.compile(pattern)
    return lambda text: [
        PIIMatch(type=pii_type, value=found[0], start=found.start(), end=found.end())
        for found in compiled.finditer(text)
        if accept(found[0])
    ]


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return text != "::"


# Users write this text, so each pattern starts only at the edge of a word or repeats a bounded number of times:
# otherwise one long word would take quadratic time.
_IPV4 = r"(?:\d{1,3}\.){3}\d{1,3}"
_PLACEHOLDER = re.compile(r"\[(?:REDACTED|MASKED)_[A-Z_]+\]|<[A-Za-z_]+_hash:[\da-f]{8}>")
_URL_REST = r"""[^\s<>"']*[^\s<>"'.,;:!?)\]]"""
detect_email = pattern_detector("email", r"(?<![\w.%+-])[\w.%+-]+@(?:[\w-]+\.)+[^\W\d_]{2,}")
detect_credit_card = pattern_detector(
    "credit_card", r"(?<!\d)(?:\d{4}(?:[ -]?\d{4}){3}|3\d{3}[ -]?\d{6}[ -]?\d{4,5})(?!\d)", _passes_luhn
)
detect_ip = pattern_detector(
    "ip",
    rf"(?<![\w:])(?:[\da-fA-F]{{0,4}}:){{2,8}}(?:{_IPV4}|[\da-fA-F]{{1,4}})?(?!\w)|(?<!\w)(?<!\d\.){_IPV4}(?!\w|\.\d)",
    _is_ip_address,
)
detect_mac_address = pattern_detector("mac_address", r"\b[\da-fA-F]{2}(?:[:-][\da-fA-F]{2}){5}\b")
detect_url = pattern_detector(
    "url", rf"(?i)\bhttps?://{_URL_REST}|(?<![\w.@-])(?:www\.{_URL_REST}|(?:[a-z\d-]+\.)+[a-z]{{2,}}/(?:{_URL_REST})?)"
)

BUILT_IN_DETECTORS = {
    "email": detect_email,
    "credit_card": detect_credit_card,
    "ip": detect_ip,
    "mac_address": detect_mac_address,
    "url": detect_url,
}


def resolve_detector(pii_type: str, detector: Detector | str | None) -> Detector:
    if isinstance(detector, str):
        return pattern_detector(pii_type, detector)
    if detector is None and pii_type not in BUILT_IN_DETECTORS:
        raise ValueError(f"Unknown PII type {pii_type!r}. Give a detector, or use one of {list(BUILT_IN_DETECTORS)}.")
    return detector or BUILT_IN_DETECTORS[pii_type]


def redacted(text: str, pii_type: str, detector: Detector, strategy: RedactionStrategy) -> str:
    """A detector need give only `start` and `end`. Spans that overlap are replaced as one."""
    spans: list[list[int]] = []
    replaced = {position for found in _PLACEHOLDER.finditer(text) for position in range(*found.span())}
    for start, end in sorted((match["start"], match["end"]) for match in detector(text)):
        if replaced.issuperset(range(start, end)):
            continue  # A detector of digits would otherwise find them in a hash, and hash that again.
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    if spans and strategy == "block":
        matches = [PIIMatch(type=pii_type, value=text[start:end], start=start, end=end) for start, end in spans]
        raise PIIDetectionError(pii_type, matches)
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], _replacement(text[start:end], pii_type, strategy)]
        position = end
    return "".join([*pieces, text[position:]])


def _replacement(value: str, pii_type: str, strategy: RedactionStrategy) -> str:
    if strategy == "redact":
        return f"[REDACTED_{pii_type.upper()}]"
    if strategy == "hash":
        return f"<{pii_type}_hash:{digest(value)[:8]}>"
    match pii_type:
        case "email" if "@" in value:
            return f"{value.partition('@')[0]}@****.{value.rpartition('.')[2]}"
        case "credit_card":
            return re.sub(r"\d", "*", value[:-4]) + value[-4:]
        case "ip" if ":" not in value:
            return f"*.*.*.{value.rpartition('.')[2]}"
        case "mac_address":
            return re.sub(r"\w", "*", value[:-2]) + value[-2:]
        case "url":
            return "[MASKED_URL]"
    return "****" + (value[-4:] if len(value) > 4 else "")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
