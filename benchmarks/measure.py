"""Time and memory."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

Result = TypeVar("Result")


def best_time(repeats: int, action: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    """The fewest seconds that the call took, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = action(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def let_threads_rest() -> None:
    """OpenMP threads spin for up to 0.2 s after their work, which would slow the next library."""
    time.sleep(0.2)


def in_fresh_process(action: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(action, *arguments).result()


def added_peak_bytes(action: Callable[..., object], *arguments: Any) -> int:
    """How far resident memory rises above its present level during the call. Linux only."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _status_bytes("VmRSS")
    action(*arguments)
    return _status_bytes("VmHWM") - before


def peak_bytes() -> int:
    """The most resident memory that this process has had, mapped files included. Linux only."""
    return _status_bytes("VmHWM")


def _status_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


def steady_time(action: Callable[..., object], *arguments: Any, seconds: float = 0.1) -> float:
    """The median time of a call, repeated for about so long. A slower call is made once."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append(best_time(1, action, *arguments)[0])
    return median(times)
