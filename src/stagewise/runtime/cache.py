"""Machine code on disk, so that only the first process compiles."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_SIZE = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("STAGEWISE_CACHE_DIR") or user_cache_path("stagewise"))


def read_cached(name: str) -> bytes | None:
    """The stored bytes, unless they are absent or damaged."""
    with suppress(OSError):
        stored = (cache_folder() / name).read_bytes()
        digest, content = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
        if hashlib.sha256(content).digest() == digest:
            return content
    return None


def write_cached(name: str, content: bytes) -> None:
    """Store the bytes where that is allowed: a fit works without a cache.

    A write that is cut short or overlaps another fails its digest, and is made again.
    """
    with suppress(OSError):
        folder = cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(hashlib.sha256(content).digest() + content)
