"""What GPU threads need to find their work and to share it."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.kernels import inline
from stagewise.runtime.primitives import ADDRESS, BYTE, INT32, WORD, Site, primitive
from stagewise.runtime.spans import SpanType
from stagewise.runtime.vectors import maximum, minimum

WARP = 32
_SHARED_SPACE = 3


def _register(name: str) -> Any:
    @primitive(types.int64)
    def read_register(site: Site) -> Any:
        return site.builder.zext(site.call(f"llvm.nvvm.read.ptx.sreg.{name}", INT32), WORD)

    return read_register


thread_number, block_size = _register("tid.x"), _register("ntid.x")
block_x, block_y, block_z = (_register(f"ctaid.{axis}") for axis in "xyz")
blocks_x, blocks_y = _register("nctaid.x"), _register("nctaid.y")


@primitive(types.none)
def barrier(site: Site) -> None:
    """Wait for the block's other threads, and see what they have written."""
    site.call("llvm.nvvm.barrier.cta.sync.aligned.all", ir.VoidType(), INT32(0))


@primitive(lambda dtype, length: SpanType(np.dtype(dtype.dtype.name)))
def shared_memory(site: Site, dtype: Any, length: Any) -> Any:
    """`shared_memory(np.int32, length)`: the start of the block's shared memory, not cleared."""
    module = site.builder.module
    if "shared" not in module.globals:
        ir.GlobalVariable(module, ir.ArrayType(BYTE, 0), "shared", _SHARED_SPACE).align = 16
    address = site.builder.addrspacecast(module.globals["shared"], ADDRESS)
    return cgutils.make_anonymous_struct(site.builder, [address, site.cast(1, length)])


@primitive(lambda span, dtype: SpanType(np.dtype(dtype.dtype.name)))
def viewed_as(site: Site, span: Any, dtype: Any) -> Any:
    """A span of bytes as one of wider items."""
    length = site.builder.udiv(
        site.builder.extract_value(span, 1), WORD(site.result.item.bitwidth // 8)
    )
    return site.builder.insert_value(span, length, 1)


@primitive(types.int64)
def fetch_add(site: Site, span: Any, index: Any, value: Any) -> Any:
    """Add to an integer atomically, and return what it was."""
    builder, item = site.builder, site.types[0].item
    first = builder.bitcast(builder.extract_value(span, 0), ir.IntType(item.bitwidth).as_pointer())
    pointer = builder.gep(first, [site.cast(1, index)])
    before = builder.atomic_rmw("add", pointer, site.cast(2, value, item), "monotonic")
    return site.context.cast(builder, before, item, types.int64)


@primitive(lambda value, lane: types.unliteral(value))
def from_lane(site: Site, value: Any, lane: Any) -> Any:
    """The number that another thread of the warp has. All its threads must call this together."""
    builder, n_parts = site.builder, site.result.bitwidth // 32
    parts = builder.bitcast(value, ir.VectorType(INT32, n_parts))
    source = site.cast(1, lane, types.int32)
    for index in map(INT32, range(n_parts)):
        own = builder.extract_element(parts, index)
        other = site.call("llvm.nvvm.shfl.sync.idx.i32", INT32, INT32(-1), own, source, INT32(31))
        parts = builder.insert_element(parts, other, index)
    return builder.bitcast(parts, value.type)


@primitive(types.int64)
def rotate_right(site: Site, word: Any, n_bits: Any) -> Any:
    return site.call("llvm.fshr.i64", WORD, word, word, site.cast(1, n_bits))


@inline
def grid_thread() -> int:
    return block_x() * block_size() + thread_number()


@inline
def grid_size() -> int:
    return blocks_x() * block_size()


@inline
def warp_sum(value: Any) -> Any:
    for step in range(5):
        value += from_lane(value, thread_number() ^ (16 >> step))
    return value


@inline
def warp_max(value: Any) -> Any:
    for step in range(5):
        value = maximum(value, from_lane(value, thread_number() ^ (16 >> step)))
    return value


@inline
def warp_min(value: Any) -> Any:
    for step in range(5):
        value = minimum(value, from_lane(value, thread_number() ^ (16 >> step)))
    return value


@inline
def warp_running_sum(value: int) -> int:
    """The sum over the warp's threads up to this one."""
    lane = thread_number() % WARP
    for step in range(5):
        earlier = from_lane(value, lane - (1 << step))
        value += earlier if lane >= 1 << step else 0
    return value


@inline
def add_in_halves(halves: Any, low: int, high: int, word: int) -> None:
    """Add a word to two uint32 of shared memory, which has no 64-bit atomic addition."""
    addend = np.uint32(word)
    before = np.uint32(fetch_add(halves, low, addend))
    fetch_add(halves, high, (word >> 32) + (np.uint32(before + addend) < addend))
