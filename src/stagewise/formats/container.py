"""The bytes of a model file: a header, then one Zstandard frame of sections."""

import hashlib
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import zstandard

MAGIC = b"\x89stagewise\r\n"
VERSION = 2
MAX_UNPACKED_BYTES = 2**32

_START = struct.Struct(f"<{len(MAGIC)}sI32s")  # the magic, the version, SHA-256 of all that follows
_LENGTH = np.dtype("<u8")


def pack(sections: Sequence[bytes | memoryview]) -> bytes:
    """The frame holds the number of sections, their lengths, and each padded to 8 bytes."""
    lengths = np.array([len(sections), *map(len, sections)], _LENGTH)
    padded = (part for section in sections for part in (section, bytes(-len(section) % 8)))
    parts = [lengths.tobytes(), *padded]
    size = sum(map(len, parts))
    _check_size(size)
    # Level 1 would make the file 7% smaller, and take a quarter longer.
    stream = zstandard.ZstdCompressor(level=-1).compressobj(size)
    body = b"".join([*map(stream.compress, parts), stream.flush()])
    return _START.pack(MAGIC, VERSION, hashlib.sha256(body).digest()) + body


def unpack(file: BinaryIO) -> list[memoryview]:
    start = file.read(_START.size)
    if not start:
        raise ValueError("It is empty.")
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise ValueError("It is not a stagewise model file.")
    if len(start) < _START.size:
        raise ValueError("It was cut short. Copy or save it again.")
    _, version, digest = _START.unpack(start)
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"It has format {version}, and this stagewise reads formats up to {VERSION}. "
            "Upgrade stagewise."
        )
    body = file.read()
    if hashlib.sha256(body).digest() != digest:
        raise ValueError(
            "Its checksum is wrong, so it was cut short or altered. Copy or save it again."
        )
    size = zstandard.frame_content_size(body)
    _check_size(size)
    stream = memoryview(zstandard.decompress(body))  # fails unless it has the stated size

    n_sections = int(np.frombuffer(stream, _LENGTH, 1)[0])
    sections, position = [], (1 + n_sections) * _LENGTH.itemsize
    for length in np.frombuffer(stream, _LENGTH, 1 + n_sections)[1:].tolist():
        sections.append(stream[position : position + length])
        position += length + -length % 8
    if position != size:
        raise ValueError("Its sections do not fill it.")
    return sections


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"The model takes {size:,} bytes unpacked, and the limit for a model file is "
            f"{MAX_UNPACKED_BYTES:,}. Use fewer or smaller trees."
        )
