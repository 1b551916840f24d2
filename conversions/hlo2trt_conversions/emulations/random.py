"""`rng` from standard draws, and `rng_bit_generator` bit for bit as XLA's Threefry and Philox."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hlo2trt_conversions.emulations.conversions import truncated
from hlo2trt_conversions.network.tensors import Refusal
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, I64, U32, U64, bit_width, integer_type, is_float
from hlo2trt_plan.raising.definitions import widened
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import range_of
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim, Shape, ceil_divide, product, static

rules = Rules()
_WIDEST_RANGE = 2**40
"""An integer is the remainder of 60 random bits."""
_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_FACTORS, _PHILOX_KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


@rules.on(o.Rng)
def random_numbers(op: Op[o.Rng], a: Value, b: Value) -> Value | None:
    """The layer draws f32, from 0 to 1 or from the standard normal distribution."""
    kind, dtype = op.kind, op.result.dtype
    if (dtype, a.scalar, b.scalar) == (F32, 0, 1) and kind.guarded:
        return None

    def drawn(*more: int) -> Value:
        ends = (emit.full((), end, F32) for end in (0, 1))
        return emit.op(replace(kind, shape=(*kind.shape, *more), guarded=True), *ends)

    if is_float(dtype):
        first, second = widened(a), widened(b)
        if kind.distribution == "NORMAL":
            return emit.convert(drawn() * second + first, dtype)
        share = drawn()
        found = emit.convert(share * second + (1 - share) * first, dtype)
        return emit.select((found > a) & (found < b), found, a)
    if max(range_of(x).magnitude for x in (a, b)) > _WIDEST_RANGE:
        raise Refusal("its bounds may be too far apart to draw from evenly")
    digits = emit.minimum(truncated(drawn(4) * 2**15, I64), 2**15 - 1)
    number = emit.reduce(
        o.Add, digits * emit.constant(2 ** np.arange(0, 60, 15)), [len(kind.shape)]
    )
    low = emit.convert(a, I64)
    span = emit.maximum(emit.convert(b, I64) - low, 1)
    return emit.convert(emit.modulo(emit.reshape(number, kind.shape), span) + low, dtype)


@rules.on(o.RandomBits)
def random_bits(op: Op[o.RandomBits], state: Value) -> list[Value]:
    output, threefry = op.results[1], op.kind.algorithm == "THREE_FRY"
    if state.dtype != U64 or state.shape not in ([(2,)] if threefry else [(2,), (3,)]):
        raise Refusal("its state is not laid out as XLA's is")
    words = [emit.narrow(state, 0, at, 1) for at in range(2 if state.shape == (2,) else 3)]
    width = bit_width(output.dtype)
    counter, bits = (_threefry if threefry else _philox)(words, output.shape, wide=width == 64)
    bits = emit.convert(bits, integer_type(width, signed=False))
    following = emit.concatenate([words[0], *counter[: len(words) - 1]], 0)
    return [following, emit.elementwise(o.Bitcast(output.dtype), bits)]


def _halves(x: Value) -> list[Value]:
    return [emit.convert(x, U32), emit.convert(x >> 32, U32)]


def _joined(low: Value, high: Value) -> Value:
    return emit.convert(low, U64) + (emit.convert(high, U64) << 32)


def _interleaved(parts: Sequence[Value], axis: int, length: Dim) -> Value:
    shape = parts[0].shape
    columns = [emit.reshape(part, replaced(shape, axis, shape[axis], 1)) for part in parts]
    merged = replaced(shape, axis, shape[axis] * len(parts))
    return emit.narrow(emit.reshape(emit.concatenate(columns, axis + 1), merged), axis, 0, length)


def _threefry(words: list[Value], shape: Shape, *, wide: bool) -> tuple[list[Value], Value]:
    if (sizes := static(shape or (1,))) is None:
        raise Refusal("the layout of Threefry's bits depends on sizes that are not fixed")
    even = [axis for axis, size in enumerate(sizes) if size % 2 == 0]
    axis = even[0] if even else sizes.index(max(sizes))
    half = sizes if wide else replaced(sizes, axis, ceil_divide(sizes[axis], 2))
    keys = _halves(words[0])
    keys.append(keys[0] ^ keys[1] ^ _THREEFRY_PARITY)
    a, b = (x + key for x, key in zip(_halves(words[1] + emit.iota(product(half), U64)), keys))
    for group in range(1, 6):
        for distance in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            a += b
            b = a ^ ((b << distance) | (b >> (32 - distance)))
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    parts = [emit.reshape(x, half) for x in (a, b)]
    bits = _joined(*parts) if wide else _interleaved(parts, axis, sizes[axis])
    return [words[1] + product(half)], emit.reshape(bits, shape)


def _philox(words: list[Value], shape: Shape, *, wide: bool) -> tuple[list[Value], Value]:
    count = product(shape)
    blocks = ceil_divide(count, 2 if wide else 4)
    low, high = words[1], words[2 if len(words) == 3 else 0]

    def advanced(by: Value) -> list[Value]:
        return [low + by, high + emit.convert(low + by < low, U64)]

    keys = _halves(words[0])
    x = [half for word in advanced(emit.iota(blocks, U64)) for half in _halves(word)]
    for _ in range(10):
        first, second = (_halves(emit.convert(y, U64) * f) for y, f in zip(x[::2], _PHILOX_FACTORS))
        x = [second[1] ^ x[1] ^ keys[0], second[0], first[1] ^ x[3] ^ keys[1], first[0]]
        keys = [key + step for key, step in zip(keys, _PHILOX_KEY_STEPS)]
    parts = [_joined(*x[:2]), _joined(*x[2:])] if wide else x
    return advanced(emit.full((1,), blocks, U64)), emit.reshape(
        _interleaved(parts, 0, count), shape
    )
