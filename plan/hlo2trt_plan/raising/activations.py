"""Activations, and the error functions that exporters spell out."""

import math

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import made, value
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32
from hlo2trt_plan.raising.algebra import X, any_spelling_of, curve
from hlo2trt_plan.raising.preconditions import is_wide_float, note_nan
from hlo2trt_plan.raising.spellings import as_chlo_defines, clamped
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()
_FUSES_WITH = o.Product, o.Norm
_SCALED = X * math.sqrt(0.5)
_CUBIC = (X + 0.044715 * X * X * X) * math.sqrt(2 / math.pi)


@rules.rewrites(any_spelling_of(curve(o.Logistic, X)))
def logistic(x: Value) -> Value:
    return emit.op(o.Logistic(), x)


@rules.rewrites(any_spelling_of(X * curve(o.Logistic, X)))
def silu(x: Value) -> Value:
    return emit.op(o.Silu(), x)


@rules.rewrites(any_spelling_of(0.5 * X * (1 + curve(o.Erf, _SCALED))))
def gelu(x: Value) -> Value:
    return emit.op(o.Gelu(approximate=False), x)


@rules.rewrites(any_spelling_of(0.5 * X * (1 + curve(o.Tanh, _CUBIC))))
def gelu_by_tanh(x: Value) -> Value:
    return emit.op(o.Gelu(approximate=True), x)


@rules.rewrites(any_spelling_of(0.5 * X * curve(o.Erfc, _SCALED * -1)))
def gelu_by_erfc(x: Value) -> Value:
    _note_tail()
    return gelu(x)


@rules.rewrites(any_spelling_of(X * curve(o.Logistic, 2 * _CUBIC)))
def gelu_by_logistic(x: Value) -> Value:
    _note_tail()
    return gelu_by_tanh(x)


def _note_tail() -> None:
    active.get().depart("TensorRT's GELU layer may round its results far below zero to 0.")


def _is_f32(x: Value) -> bool:
    """CHLO's approximations are as good as f32, and no better."""
    return x.dtype == F32


@rules.rewrites(as_chlo_defines(o.Erf), when=_is_f32)
def error_function(x: Value) -> Value:
    return emit.op(o.Erf(), x)


@rules.rewrites(clamped(made(o.Erf).named("erf"), (-1, 1)))
def needless_clamp_of_erf(erf: Value) -> Value:
    return erf


@rules.rewrites(as_chlo_defines(o.Erfc), when=_is_f32)
def complementary_error_function(x: Value) -> Value:
    return emit.op(o.Erfc(), x)


def _can_fuse(x: Value) -> bool:
    """Elsewhere a maximum that is exact for NaN costs no more."""
    return is_wide_float(x) and _follows_a_layer(x, 6)


def _follows_a_layer(x: Value, steps: int) -> bool:
    if x.made_by(*_FUSES_WITH):
        return True
    op = x.made_by(o.Elementwise, o.Move) if steps else None
    return any(_follows_a_layer(operand, steps - 1) for operand in op.operands) if op else False


@rules.rewrites(clamped(value("x"), "limits"), when=_can_fuse)
def clip(x: Value, limits: tuple[float, float]) -> Value:
    note_nan("clip")
    return emit.op(o.Clip(*limits), x)


@rules.rewrites(made(o.Maximum, value("x"), 0), when=_can_fuse)
def relu(x: Value) -> Value:
    note_nan("ReLU")
    return emit.op(o.Relu(), x)
