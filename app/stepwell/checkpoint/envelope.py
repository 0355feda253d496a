"""What surrounds bytes that leave the process: a format byte, compression where it gains, and a checksum."""

import threading
from zlib import crc32

import zstandard

from stepwell.checkpoint.dictionary import DICTIONARY
from stepwell.checkpoint.errors import DamagedDataError

_PLAIN = b"\x01"
_COMPRESSED = b"\x02"
_WORTH_COMPRESSING = 128
_WORTH_MORE_EFFORT = range(1 << 10, 32 << 10)
"""Rows of these sizes hold most of a chat. Level 5 takes a twentieth off them, for little beside storing them."""


class _Zstd(threading.local):
    """A zstd context serves one thread at a time. `compression.zstd` makes one for each read, which is slower."""

    def __init__(self) -> None:
        self.quick, self.thorough = (
            zstandard.ZstdCompressor(level, DICTIONARY, write_dict_id=False).compress for level in (3, 5)
        )
        self.decompress = zstandard.ZstdDecompressor(dict_data=DICTIONARY).decompress


_zstd = _Zstd()


def seal(data: bytes) -> bytes:
    compress = _zstd.thorough if len(data) in _WORTH_MORE_EFFORT else _zstd.quick
    if len(data) >= _WORTH_COMPRESSING and len(compressed := compress(data)) < len(data):
        body = _COMPRESSED + compressed
    else:
        body = _PLAIN + data
    return body + crc32(body).to_bytes(4)


def unseal(sealed: bytes) -> bytes:
    body = sealed[:-4]
    if not body or crc32(body).to_bytes(4) != sealed[-4:]:
        raise DamagedDataError("Stored data is damaged: its checksum does not match.")
    if body.startswith(_PLAIN):
        return body[1:]
    if not body.startswith(_COMPRESSED):
        raise DamagedDataError(f"Stored data has format {body[0]}, which only a newer stepwell can read.")
    try:
        return _zstd.decompress(body[1:])
    except zstandard.ZstdError as error:
        raise DamagedDataError(f"Stored data is damaged: {error}") from error
