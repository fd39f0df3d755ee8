"""Room on disk for what does not fit in memory. Its files have no name, so none outlives a fit."""

import errno
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

from stagewise.data.unread import in_memory

_GROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")  # a container's
_ZEROS = 1 << 24


class Scratch:
    """The bins take up to `memory` bytes, by default half of what is free. The rest is mapped."""

    def __init__(self, folder: Path | None, memory: int | None) -> None:
        self._folder = folder or Path(tempfile.gettempdir())
        self._room = _free_memory() // 2 if memory is None else memory
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._kept: IO[bytes] | None = None
        self._lock = threading.Lock()  # runs side by side read at once

    def allocate(self, n_bytes: int, spare: int = 0) -> NDArray[np.uint8]:
        """In memory if that leaves `spare` bytes for what needs it more."""
        if n_bytes + spare <= self._room or not n_bytes:
            self._room -= n_bytes
            zeros = in_memory(n_bytes)
            weakref.finalize(zeros.base, self._give_back, n_bytes)
            return zeros
        with self._writing(f"{n_bytes / 1e6:,.0f} MB of bins"), self._new_file() as file:
            _reserve(file, n_bytes)
            self._maps.add(mapped := mmap.mmap(file.fileno(), n_bytes))
        return np.frombuffer(mapped, np.uint8)

    def _give_back(self, n_bytes: int) -> None:
        self._room += n_bytes

    def keep(self, content: bytes) -> tuple[int, int]:
        """Writes the bytes away, and gives the place that `fetch` takes."""
        with self._writing("the values of the text files"):
            file = self._kept = self._kept or self._new_file()
            start, rest = file.seek(0, os.SEEK_END), memoryview(content)
            while rest:
                rest = rest[file.write(rest) :]
        return start, len(content)

    def fetch(self, place: tuple[int, int]) -> bytes:
        assert self._kept is not None
        with self._lock:
            self._kept.seek(place[0])
            return self._kept.read(place[1])

    def close(self) -> None:
        """Frees the disk at once, though a traceback may hold on to the bins."""
        if self._kept is not None:
            self._kept.close()
        for mapped in list(self._maps) if hasattr(mmap, "MADV_REMOVE") else ():
            with suppress(OSError):  # not every file system can
                mapped.madvise(mmap.MADV_REMOVE)

    def _new_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(buffering=0, prefix="stagewise-", dir=self._folder)

    @contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno,
                f"{self._folder} has no room for {what}. Free some space, or name a folder on "
                "another disk with temp_dir or the variable TMPDIR",
            ) from None


def is_mapped(array: NDArray[np.uint8]) -> bool:
    return isinstance(array.base, memoryview)


def drop_pages(array: NDArray[np.uint8]) -> None:
    """Leaves a mapped array's contents to the system's cache, until they are next used."""
    if isinstance(array.base, memoryview) and hasattr(mmap, "MADV_DONTNEED"):
        cast(mmap.mmap, array.base.obj).madvise(mmap.MADV_DONTNEED)


def _reserve(file: IO[bytes], n_bytes: int) -> None:
    """Or a full disk would end the process when a mapped page is first written."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, n_bytes)
    else:
        while n_bytes:
            n_bytes -= file.write(bytes(min(n_bytes, _ZEROS)))


def _free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(_GROUP_LIMIT.read_text()))
    return free
