"""Vectors as values in kernels, in generic LLVM IR that suits AVX2, AVX-512 and NEON alike.

Arithmetic, bitwise and comparison operators work lane by lane, and a scalar beside a vector takes
the vector's type. Comparisons give masks. Lane counts must be constants.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from stagewise.runtime.primitives import INT32, WORD, Site, emits, primitive

# The annotation of a number, vector or NumPy array in a formula that serves all three.
Lanes = Any


class VectorType(types.Type):
    def __init__(self, item: Any, lanes: int) -> None:
        self.item, self.lanes = item, lanes
        super().__init__(f"{item}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        item = manager.lookup(vector.item).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.lanes))


def item_of(kind: Any) -> Any:
    return kind.item if isinstance(kind, VectorType) else types.unliteral(kind)


def _like(kind: Any, item: Any) -> Any:
    return VectorType(item, kind.lanes) if isinstance(kind, VectorType) else item


def _common(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    if vectors:
        return vectors.pop() if len(vectors) == 1 else None
    return types.float64 if any(isinstance(k, types.Float) for k in kinds) else types.int64


def llvm_suffix(kind: Any) -> str:
    """How the names of LLVM's intrinsics spell a type."""
    item = item_of(kind)
    name = f"{'f' if isinstance(item, types.Float) else 'i'}{getattr(item, 'bitwidth', 1)}"
    return f"v{kind.lanes}{name}" if isinstance(kind, VectorType) else name


def shuffle(site: Site, first: Any, second: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)
    return site.builder.shuffle_vector(first, second, order)


def broadcast(site: Site, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return shuffle(site, site.builder.insert_element(empty, scalar, INT32(0)), empty, [0] * lanes)


def _operands(site: Site, kind: Any, values: Any, first: int = 0) -> list[Any]:
    def as_kind(position: int, value: Any) -> Any:
        if isinstance(site.types[position], VectorType):
            return value
        scalar = site.cast(position, value, item_of(kind))
        return broadcast(site, scalar, kind.lanes) if isinstance(kind, VectorType) else scalar

    return [as_kind(position, value) for position, value in enumerate(values, first)]


def _by_item(kind: Any, floating: Any, signed: Any, unsigned: Any) -> Any:
    item = item_of(kind)
    if isinstance(item, types.Float):
        return floating
    return signed if getattr(item, "signed", False) else unsigned


_SCALARS = (types.Integer, types.Float, types.Boolean)
_PAIRS = (
    (VectorType, VectorType),
    *((VectorType, scalar) for scalar in _SCALARS),
    *((scalar, VectorType) for scalar in _SCALARS),
)


def _define_arithmetic(name: str, *instructions: str | None) -> None:
    def emit(site: Site, *values: Any) -> Any:
        instruction = getattr(site.builder, _by_item(site.result, *instructions))
        return instruction(*_operands(site, site.result, values))

    for spelling in (name, f"i{name.rstrip('_')}"):
        emits(getattr(operator, spelling), _common, *_PAIRS)(emit)


def _define_comparison(name: str, symbol: str) -> None:
    @emits(getattr(operator, name), lambda a, b: _like(_common(a, b), types.boolean), *_PAIRS)
    def emit(site: Site, *values: Any) -> Any:
        kind, builder = _common(*site.types), site.builder
        floating = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = _by_item(kind, floating, builder.icmp_signed, builder.icmp_unsigned)
        return compare(symbol, *_operands(site, kind, values))


_define_arithmetic("add", "fadd", "add", "add")
_define_arithmetic("sub", "fsub", "sub", "sub")
_define_arithmetic("mul", "fmul", "mul", "mul")
_define_arithmetic("truediv", "fdiv", None, None)
_define_arithmetic("and_", None, "and_", "and_")
_define_arithmetic("or_", None, "or_", "or_")
_define_arithmetic("xor", None, "xor", "xor")
_define_arithmetic("lshift", None, "shl", "shl")
_define_arithmetic("rshift", None, "ashr", "lshr")
for _comparison in zip(
    ("lt", "le", "eq", "ne", "ge", "gt"), ("<", "<=", "==", "!=", ">=", ">"), strict=True
):
    _define_comparison(*_comparison)


@emits(operator.neg, _common, (VectorType,))
def _negate(site: Site, vector: Any) -> Any:
    if isinstance(site.result.item, types.Float):
        return site.builder.fneg(vector)
    return site.builder.sub(vector.type(None), vector)


@emits(operator.invert, _common, (VectorType,))
def _invert(site: Site, vector: Any) -> Any:
    return site.builder.not_(vector)


@emits(operator.getitem, lambda vector, lane: vector.item, (VectorType, types.Integer))
def _get_lane(site: Site, vector: Any, lane: Any) -> Any:
    return site.builder.extract_element(vector, lane)


def where(mask: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    return np.where(mask, chosen, otherwise)


def _selected(mask: Any, *choices: Any) -> Any:
    kind = _common(*choices)
    return kind if isinstance(kind, VectorType) else _like(mask, kind)


@emits(where, _selected)
def _where(site: Site, mask: Any, *choices: Any) -> Any:
    return site.builder.select(mask, *_operands(site, site.result, choices, first=1))


def minimum(first: Lanes, second: Lanes) -> Lanes:
    """`second` if either is NaN, as the processor's own instruction has it."""
    return np.where(first < second, first, second)


def maximum(first: Lanes, second: Lanes) -> Lanes:
    """`second` if either is NaN, as the processor's own instruction has it."""
    return np.where(first > second, first, second)


def _define_extreme(function: Any, symbol: str) -> None:
    @emits(function, _common)
    def emit(site: Site, *values: Any) -> Any:
        builder, operands = site.builder, _operands(site, site.result, values)
        compare = (builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)
        return builder.select(_by_item(site.result, *compare)(symbol, *operands), *operands)


_define_extreme(minimum, "<")
_define_extreme(maximum, ">")


def multiply_add(first: Lanes, second: Lanes, addend: Lanes) -> Lanes:
    """Rounds once on every processor, so that results do not depend on which."""
    return first * second + addend


def sqrt(value: Lanes) -> Lanes:
    return np.sqrt(value)


def _define_float_function(function: Any, name: str, *patterns: tuple[Any, ...]) -> None:
    @emits(function, _common, *patterns)
    def emit(site: Site, *values: Any) -> Any:
        operands = _operands(site, site.result, values)
        return site.call(f"llvm.{name}.{llvm_suffix(site.result)}", operands[0].type, *operands)


_define_float_function(multiply_add, "fma")
_define_float_function(sqrt, "sqrt")
_define_float_function(abs, "fabs", (VectorType,))


def convert(value: Lanes, dtype: Any) -> Lanes:
    """The same numbers in another type. Floats are cut towards zero."""
    return np.asarray(value).astype(dtype)


@emits(convert, lambda value, dtype: _like(value, dtype.dtype))
def _convert(site: Site, value: Any, dtype: Any) -> Any:
    source, target = item_of(site.types[0]), item_of(site.result)
    source_bits = getattr(source, "bitwidth", 1)
    if isinstance(source, types.Float) != isinstance(target, types.Float):
        to_integer = _by_item(target, None, "fptosi", "fptoui")
        name = _by_item(source, to_integer, "sitofp", "uitofp")
    elif source_bits < target.bitwidth:
        name = _by_item(source, "fpext", "sext", "zext")
    else:
        name = _by_item(source, "fptrunc", "trunc", "trunc")
    return getattr(site.builder, name)(value, site.context.get_value_type(site.result))


def reinterpret(value: Lanes, dtype: Any) -> Lanes:
    """The same bits as another type of the same width."""
    return np.asarray(value).view(dtype)


@emits(reinterpret, lambda value, dtype: _like(value, dtype.dtype))
def _reinterpret(site: Site, value: Any, dtype: Any) -> Any:
    return site.builder.bitcast(value, site.context.get_value_type(site.result))


@primitive(lambda value, dtype, lanes: VectorType(dtype.dtype, lanes.literal_value))
def splat(site: Site, value: Any, dtype: Any, lanes: Any) -> Any:
    """`splat(0, np.float64, 8)`: one value in every lane."""
    return broadcast(site, site.cast(0, value, site.result.item), site.result.lanes)


@primitive(lambda dtype, lanes: VectorType(dtype.dtype, lanes.literal_value))
def lane_numbers(site: Site, dtype: Any, lanes: Any) -> Any:
    """`lane_numbers(np.int32, 16)`: 0, 1, 2, ..."""
    return site.context.get_value_type(site.result)(list(range(site.result.lanes)))


@primitive(_common)
def prefix_sums(site: Site, vector: Any) -> Any:
    """The running total of an integer vector."""
    lanes, shift = site.result.lanes, 1
    while shift < lanes:
        order = list(range(lanes - shift, 2 * lanes - shift))
        vector = site.builder.add(vector, shuffle(site, vector.type(None), vector, order))
        shift *= 2
    return vector


@primitive(_common)
def repeat_last(site: Site, vector: Any) -> Any:
    return shuffle(site, vector, vector, [site.result.lanes - 1] * site.result.lanes)


@primitive(lambda vector, start, step, lanes: VectorType(vector.item, lanes.literal_value))
def pick(site: Site, vector: Any, *constants: Any) -> Any:
    """`pick(vector, 1, 2, 8)`: eight lanes, from lane 1 on in steps of 2."""
    start, step, lanes = (kind.literal_value for kind in site.types[1:])
    return shuffle(site, vector, vector, list(range(start, start + step * lanes, step)))


@primitive(lambda first, second: VectorType(first.item, 2 * first.lanes))
def interleave(site: Site, first: Any, second: Any) -> Any:
    lanes = site.types[0].lanes
    return shuffle(site, first, second, [at // 2 + at % 2 * lanes for at in range(2 * lanes)])


@primitive(lambda vector, dtype: _repacked(vector, dtype.dtype))
def repack(site: Site, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another width, the lowest first."""
    return site.builder.bitcast(vector, site.context.get_value_type(site.result))


def _repacked(vector: VectorType, item: Any) -> VectorType:
    return VectorType(item, vector.lanes * vector.item.bitwidth // item.bitwidth)


def _fold(site: Site, vector: Any, combine: Any) -> Any:
    """Combines the lanes in one fixed order, so that float sums agree on every processor."""
    half = site.types[0].lanes // 2
    while half:
        low, high = list(range(half)), list(range(half, 2 * half))
        vector = combine(shuffle(site, vector, vector, low), shuffle(site, vector, vector, high))
        half //= 2
    return site.builder.extract_element(vector, INT32(0))


@primitive(item_of)
def lane_sum(site: Site, vector: Any) -> Any:
    builder = site.builder
    return _fold(site, vector, _by_item(site.result, builder.fadd, builder.add, builder.add))


@primitive(item_of)
def lane_max(site: Site, vector: Any) -> Any:
    builder = site.builder
    larger = _by_item(site.result, builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)
    return _fold(site, vector, lambda a, b: builder.select(larger(">", a, b), a, b))


@primitive(types.int64)
def mask_bits(site: Site, mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""
    return site.builder.zext(site.builder.bitcast(mask, ir.IntType(site.types[0].lanes)), WORD)


@primitive(types.int64)
def count_ones(site: Site, bits: Any) -> Any:
    return site.call("llvm.ctpop.i64", WORD, bits)


@primitive(types.int64)
def lowest_one(site: Site, bits: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return site.call("llvm.cttz.i64", WORD, bits, cgutils.false_bit)


@primitive(lambda vector, mask: vector)
def compress(site: Site, vector: Any, mask: Any) -> Any:
    """The chosen lanes moved to the front. The others are undefined."""
    name = f"llvm.experimental.vector.compress.{llvm_suffix(site.result)}"
    # Were the others zeroed, Zen 4 and 5 would wait for the target register's last value.
    return site.call(name, vector.type, vector, mask, vector)
