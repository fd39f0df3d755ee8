"""Looking up many floats at once in a small table, on processors with AVX-512."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from stagewise.runtime.kernels import processor_has
from stagewise.runtime.primitives import BYTE, INT32, WORD, Site, primitive
from stagewise.runtime.spans import aligned_zeros, pointer_to
from stagewise.runtime.vector_memory import concatenate
from stagewise.runtime.vectors import VectorType, shuffle

ENTRIES = 64
_BYTES = ir.VectorType(BYTE, ENTRIES)


def has_small_tables() -> bool:
    return processor_has("avx512vbmi")


def small_tables(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each 64 values as their 64 first bytes, their 64 second bytes, and so on."""
    tables = aligned_zeros(values.size, np.uint64).view(np.uint8)
    tables.reshape(-1, 8, ENTRIES)[:] = values.view(np.uint8).reshape(-1, ENTRIES, 8).mT
    return tables.view(np.float64)


def _interleave(site: Site, first: Any, second: Any, bits: int) -> list[Any]:
    """The processor's own interleaving, which stays within each 16 bytes."""
    kind, per_part = ir.VectorType(ir.IntType(bits), 512 // bits), 128 // bits
    first, second = site.builder.bitcast(first, kind), site.builder.bitcast(second, kind)
    low = [
        part + item + source
        for part in range(0, kind.count, per_part)
        for item in range(per_part // 2)
        for source in (0, kind.count)
    ]
    return [shuffle(site, first, second, [at + half for at in low]) for half in (0, per_part // 2)]


@primitive(lambda tables, start, indices: VectorType(types.float64, ENTRIES))
def small_lookup(site: Site, tables: Any, start: Any, indices: Any) -> Any:
    """`values[start + indices]` for 64 bytes below 64, from `small_tables(values)`."""
    builder = site.builder
    table = pointer_to(site, tables, site.cast(1, start), WORD(ENTRIES))
    table = builder.bitcast(table, _BYTES.as_pointer())
    # This order undoes the one that interleaving leaves.
    order = [at % 16 // 2 * 8 + at // 16 * 2 + at % 2 for at in range(ENTRIES)]
    indices = shuffle(site, indices, indices, order)
    planes = [builder.load(builder.gep(table, [WORD(byte)]), align=1) for byte in range(8)]
    parts = [[site.call("llvm.x86.avx512.permvar.qi.512", _BYTES, p, indices)] for p in planes]
    for bits in (8, 16, 32):
        parts = [
            [
                half
                for pair in zip(low, high, strict=True)
                for half in _interleave(site, *pair, bits)
            ]
            for low, high in zip(parts[::2], parts[1::2], strict=True)
        ]
    return builder.bitcast(concatenate(site, parts[0]), ir.VectorType(ir.DoubleType(), ENTRIES))


@primitive(lambda table, start, indices: VectorType(types.float32, indices.lanes))
def lookup_singles(site: Site, table: Any, start: Any, indices: Any) -> Any:
    """`table[start + indices % 32]` for float32 values and some multiple of 16 int32 indices."""
    builder, kind = site.builder, ir.VectorType(ir.FloatType(), 16)
    pointer = builder.bitcast(
        pointer_to(site, table, site.cast(1, start), WORD(32)), kind.as_pointer()
    )
    low, high = (builder.load(builder.gep(pointer, [INT32(half)]), align=1) for half in (0, 1))
    parts = [
        shuffle(site, indices, indices, list(range(first, first + 16)))
        for first in range(0, site.result.lanes, 16)
    ]
    name = "llvm.x86.avx512.vpermi2var.ps.512"
    return concatenate(site, [site.call(name, kind, low, part, high) for part in parts])
