import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from stagewise.runtime.kernels import kernel
from stagewise.runtime.maths import exp, log
from stagewise.runtime.random import random_key, random_unit
from stagewise.runtime.spans import F32, F64, I64, U8
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import Team, run_threads, share, thread_count
from stagewise.runtime.vector_memory import load, load_within, lookup, store, store_within
from stagewise.runtime.vectors import (
    compress,
    count_ones,
    lane_numbers,
    mask_bits,
    prefix_sums,
    repeat_last,
    splat,
)


@kernel
def exp_and_log(values: F64, exps: F64, logs: F64) -> None:
    for start in range(0, len(values), 8):
        power = exp(load_within(values, start, 8))
        store_within(exps, start, power)
        store_within(logs, start, log(power))


def test_vector_exp_and_log_match_numpy_and_stop_at_the_end():
    values = np.random.default_rng(0).uniform(-600, 600, 1003)
    exps, logs = np.zeros(1010), np.zeros(1003)
    exp_and_log(values, exps[:1003], logs)
    np.testing.assert_allclose(exps[:1003], np.exp(values), rtol=1e-12)
    np.testing.assert_allclose(logs, np.log(exps[:1003]), rtol=1e-13, atol=1e-13)
    assert not exps[1003:].any()


@kernel
def positive_running_totals(values: I64, totals: I64) -> int:
    carry, count = splat(0, np.int64, 8), 0
    for start in range(0, len(values), 8):
        running = prefix_sums(load(values, start, 8)) + carry
        carry = repeat_last(running)
        store(totals, count, compress(running, running > 0))
        count += count_ones(mask_bits(running > 0))
    return count


def test_prefix_sums_and_compress_match_numpy():
    values = np.random.default_rng(1).integers(-9, 10, 800)
    totals, expected = np.zeros_like(values), np.cumsum(values)
    count = positive_running_totals(values, totals)
    np.testing.assert_array_equal(totals[:count], expected[expected > 0])


@kernel
def look_up(table: U8, indices: U8) -> None:
    store(indices, 0, lookup(load(table, 0, 32), load(indices, 0, 64)))


def test_lookup_indexes_a_table_of_bytes():
    rng = np.random.default_rng(2)
    table, indices = rng.integers(0, 256, 32, np.uint8), rng.integers(0, 32, 64, np.uint8)
    expected = table[indices]
    look_up(table, indices)
    np.testing.assert_array_equal(indices, expected)


@kernel
def draw(key: int, draws: F32) -> None:
    for start in range(0, len(draws), 16):
        store(draws, start, random_unit(key, lane_numbers(np.uint32, 16) + start))


def test_draws_are_uniform_independent_and_the_same_in_python():
    first, second = np.empty((2, 2**16), np.float32)
    draw(random_key(0, 1), first)
    draw(random_key(0, 2), second)
    assert stats.kstest(first, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
    counters = np.arange(2**16, dtype=np.uint32)
    np.testing.assert_array_equal(first, random_unit(random_key(0, 1), counters))


class Tally(Struct):
    counts: I64
    n_threads: int


@kernel
def count_visits(tally: Tally, thread: int) -> None:
    start, stop = share(len(tally.counts), thread, tally.n_threads, 8)
    for index in range(start, stop):
        tally.counts[index] += 1


@pytest.mark.parametrize("size", [1, 2, 7])
def test_a_team_performs_each_share_exactly_once(size):
    tally = Tally(counts=np.zeros(10_001, np.int64), n_threads=size)
    with Team(size) as team:
        for _ in range(3000):
            run_threads(team, count_visits.bind(tally), size)
    assert (tally.counts == 3000).all()


def test_thread_count_follows_the_share_given_to_a_worker(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(-1), thread_count(3)) == (1, 1, 3)


def test_a_kernel_refuses_an_array_of_another_type():
    with pytest.raises(TypeError, match="contiguous array of float32"):
        draw(0, np.zeros(16))


PROGRAM = """
import sys
import numpy as np
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I64

@kernel
def item(values: I64, index: int) -> int:
    return values[index]

print(item(np.arange(10)[:5], int(sys.argv[1])))
"""


def run_program(folder, index, **environment):
    (folder / "program.py").write_text(PROGRAM)
    environment = {**os.environ, "STAGEWISE_CACHE_DIR": str(folder / "cache"), **environment}
    command = [sys.executable, folder / "program.py", str(index)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_damaged_cache_is_compiled_again(tmp_path):
    run_program(tmp_path, 3)
    (entry,) = (tmp_path / "cache").iterdir()
    damaged = entry.read_bytes()[:-200] + bytes(200)
    entry.write_bytes(damaged)
    assert run_program(tmp_path, 3).stdout == "3\n"
    assert entry.read_bytes() != damaged


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file stands where the folder should")
    assert run_program(tmp_path, 4).stdout == "4\n"


def test_bounds_checks_stop_a_read_past_the_end(tmp_path):
    outcome = run_program(tmp_path, 5, STAGEWISE_CHECK_BOUNDS="1")
    assert outcome.returncode != 0
    assert "Index out of bounds" in outcome.stderr
