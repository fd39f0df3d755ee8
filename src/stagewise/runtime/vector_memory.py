"""Moving vectors to and from spans."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.kernels import processor_has
from stagewise.runtime.primitives import INT32, WORD, Site, primitive
from stagewise.runtime.spans import pointer_to
from stagewise.runtime.vectors import VectorType, broadcast, llvm_suffix, shuffle

LINE_BYTES = 64


def _loaded(span: Any, index: Any, lanes: Any, *rest: Any) -> VectorType:
    return VectorType(span.item, lanes.literal_value)


def _stored(span: Any, index: Any, vector: Any, *rest: Any) -> Any:
    return types.none if span.item == vector.item else None


def _vector_pointer(site: Site, span: Any, index: Any, kind: VectorType, count: Any) -> Any:
    pointer = pointer_to(site, span, site.cast(1, index), count)
    return site.builder.bitcast(pointer, site.context.get_value_type(kind).as_pointer())


@primitive(_loaded)
def load(site: Site, span: Any, index: Any, lanes: Any) -> Any:
    pointer = _vector_pointer(site, span, index, site.result, WORD(site.result.lanes))
    return site.builder.load(pointer, align=1)


@primitive(_stored)
def store(site: Site, span: Any, index: Any, vector: Any) -> None:
    kind = site.types[2]
    site.builder.store(vector, _vector_pointer(site, span, index, kind, WORD(kind.lanes)), align=1)


def _present(site: Site, span: Any, index: Any, kind: VectorType) -> tuple[Any, Any]:
    """The vector's address, and the mask of its lanes that lie before the end of the span."""
    builder = site.builder
    remaining = builder.sub(builder.extract_value(span, 1), site.cast(1, index))
    count = site.call("llvm.smin.i64", WORD, remaining, WORD(kind.lanes))
    count = site.call("llvm.smax.i64", WORD, count, WORD(0))
    counter = ir.IntType(kind.item.bitwidth)
    numbers = ir.VectorType(counter, kind.lanes)(list(range(kind.lanes)))
    limit = broadcast(site, builder.trunc(count, counter), kind.lanes)
    mask = builder.icmp_unsigned("<", numbers, limit)
    return _vector_pointer(site, span, index, kind, count), mask


def _if_whole(site: Site, span: Any, index: Any, kind: VectorType) -> Any:
    """Only a span's last vector is masked: masked loads stream from memory at half the speed."""
    end = site.builder.add(site.cast(1, index), WORD(kind.lanes))
    is_whole = site.builder.icmp_signed("<=", end, site.builder.extract_value(span, 1))
    return site.builder.if_else(is_whole, likely=True)


@primitive(_loaded)
def load_within(site: Site, span: Any, index: Any, lanes: Any) -> Any:
    """Like `load`, with zeros in the lanes past the end of the span."""
    builder, kind = site.builder, site.result
    zeros = site.context.get_value_type(kind)(None)
    result = cgutils.alloca_once(builder, zeros.type)
    with _if_whole(site, span, index, kind) as (whole, cut_short):
        with whole:
            pointer = _vector_pointer(site, span, index, kind, WORD(kind.lanes))
            builder.store(builder.load(pointer, align=1), result)
        with cut_short:
            pointer, mask = _present(site, span, index, kind)
            name = f"llvm.masked.load.{llvm_suffix(kind)}.p0"
            builder.store(site.call(name, zeros.type, pointer, INT32(1), mask, zeros), result)
    return builder.load(result)


@primitive(_stored)
def store_within(site: Site, span: Any, index: Any, vector: Any) -> None:
    """Like `store`, without the lanes past the end of the span."""
    kind = site.types[2]
    with _if_whole(site, span, index, kind) as (whole, cut_short):
        with whole:
            pointer = _vector_pointer(site, span, index, kind, WORD(kind.lanes))
            site.builder.store(vector, pointer, align=1)
        with cut_short:
            pointer, mask = _present(site, span, index, kind)
            name = f"llvm.masked.store.{llvm_suffix(kind)}.p0"
            site.call(name, ir.VoidType(), vector, pointer, INT32(1), mask)


@primitive(lambda span, indices: VectorType(span.item, indices.lanes))
def gather(site: Site, span: Any, indices: Any) -> Any:
    """`span[indices]` for indices that are not negative, by plain loads: they beat AMD's gather."""
    builder = site.builder
    vector = site.context.get_value_type(site.result)(ir.Undefined)
    for lane in map(INT32, range(site.result.lanes)):
        index = builder.zext(builder.extract_element(indices, lane), WORD)
        item = builder.load(pointer_to(site, span, index), align=1)
        vector = builder.insert_element(vector, item, lane)
    return vector


@primitive(lambda table, indices: VectorType(table.item, indices.lanes))
def lookup(site: Site, table: Any, indices: Any) -> Any:
    """`table[indices]`, for a vector of 32 bytes and 64 byte indices below 32."""
    builder = site.builder
    width = 64 if processor_has("avx512vbmi") else 32 if processor_has("avx2") else 16

    def permute(first_entry: int, chosen: Any) -> Any:
        entries = shuffle(site, table, table, [(first_entry + i) % 32 for i in range(width)])
        if width == 64:
            return site.call("llvm.x86.avx512.permvar.qi.512", entries.type, entries, chosen)
        # LLVM turns this pattern into a byte shuffle only at the processor's own width, and only
        # if the indices change in the innermost loop.
        result = entries.type(ir.Undefined)
        for lane in map(INT32, range(width)):
            entry = builder.extract_element(entries, builder.extract_element(chosen, lane))
            result = builder.insert_element(result, entry, lane)
        return result

    parts = []
    for start in range(0, 64, width):
        chosen = shuffle(site, indices, indices, list(range(start, start + width)))
        if width >= 32:
            parts.append(permute(0, chosen))
        else:
            last = chosen.type([15] * width)
            low, is_high = builder.and_(chosen, last), builder.icmp_unsigned(">", chosen, last)
            parts.append(builder.select(is_high, permute(16, low), permute(0, low)))
    return concatenate(site, parts)


@primitive(types.none)
def transpose_lines(site: Site, source: Any, stride: Any, target: Any, run: Any) -> None:
    """Transpose a square whose rows each fill a cache line, from one stride to another."""
    builder, item = site.builder, site.types[0].item
    lanes = 8 * LINE_BYTES // item.bitwidth
    kind = ir.VectorType(site.context.get_value_type(item), lanes).as_pointer()

    def line(span: Any, step: Any, number: int) -> Any:
        index = builder.mul(step, WORD(number))
        return builder.bitcast(pointer_to(site, span, index, WORD(lanes)), kind)

    lines = [builder.load(line(source, site.cast(1, stride), row), align=1) for row in range(lanes)]
    half = lanes // 2
    zipped = [lane + side for lane in range(half) for side in (0, lanes)]
    for _ in range(half.bit_length()):
        lines = [
            shuffle(site, first, second, [lane + shift for lane in zipped])
            for first, second in zip(lines[:half], lines[half:], strict=True)
            for shift in (0, half)
        ]
    for column, run in enumerate(lines):
        builder.store(run, line(target, site.cast(3, run), column), align=1)


def concatenate(site: Site, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = list(range(2 * parts[0].type.count))
        parts = [shuffle(site, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]
