"""Filling a walk's slots from sparse rows, at a cost that follows their entries."""

import numpy as np

from stagewise.data.features import Features
from stagewise.model.walk import WORK_SIZE, Paths, set_slots
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I32, I64
from stagewise.runtime.structs import Struct


class EntryReader(Struct):
    """Slots are zero but for the entries of the block in hand."""

    row_starts: I64
    positions: I32  # among the features that the trees use
    values: F64
    n_used: int
    slots: F64  # by thread
    thread_stride: int
    work: I64  # by thread: the first row and the length of the block to read
    in_hand: I64  # by thread: the same for the block that was read last

    def __init__(self, paths: Paths, features: Features, slots: F64, work: I64) -> None:
        used, n_threads = features.to_csr()[:, paths.used], len(work) // WORK_SIZE
        super().__init__(
            row_starts=used.indptr.astype(np.int64),
            positions=used.indices.astype(np.int32, copy=False),
            values=used.data.astype(np.float64, copy=False),
            n_used=len(paths.used),
            slots=slots,
            thread_stride=len(slots) // n_threads,
            work=work,
            in_hand=np.zeros(2 * n_threads, np.int64),
        )


@kernel
def _write_entries(reader: EntryReader, slots: F64, block: I64, erase: bool) -> None:
    starts = reader.row_starts[block[0] :]
    for row in range(block[1]):
        for entry in range(starts[row], starts[row + 1]):
            value = 0.0 if erase else reader.values[entry]
            set_slots(slots[2 * (row * reader.n_used + reader.positions[entry]) :], 1, value)


@kernel
def read_entries(reader: EntryReader, thread: int) -> None:
    slots, in_hand = reader.slots[thread * reader.thread_stride :], reader.in_hand[2 * thread :]
    _write_entries(reader, slots, in_hand, True)
    in_hand[0], in_hand[1] = reader.work[thread * WORK_SIZE], reader.work[thread * WORK_SIZE + 1]
    _write_entries(reader, slots, in_hand, False)
