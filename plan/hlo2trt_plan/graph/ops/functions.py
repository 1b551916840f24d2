"""Functions of floats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hlo2trt_plan.graph.ops.elementwise import Elementwise
from hlo2trt_plan.graph.types import (
    Array,
)


class Exp(Elementwise, name="stablehlo.exponential"):
    on_floats = np.exp


class ExpMinusOne(Elementwise, name="stablehlo.exponential_minus_one"): ...


class Log(Elementwise, name="stablehlo.log"):
    on_floats = np.log


class LogPlusOne(Elementwise, name="stablehlo.log_plus_one"): ...


class Sqrt(Elementwise, name="stablehlo.sqrt"):
    on_floats = np.sqrt


class Rsqrt(Elementwise, name="stablehlo.rsqrt"):
    def on_floats(self, x: Array) -> Any:
        return 1 / np.sqrt(x)


class Cbrt(Elementwise, name="stablehlo.cbrt"): ...


class Tanh(Elementwise, name="stablehlo.tanh"):
    on_floats = np.tanh


class Logistic(Elementwise, name="stablehlo.logistic"):
    def on_floats(self, x: Array) -> Any:
        return 1 / (1 + np.exp(-x))


class Periodic(Elementwise): ...


class Sine(Periodic, name="stablehlo.sine"):
    on_floats = np.sin


class Cosine(Periodic, name="stablehlo.cosine"):
    on_floats = np.cos


class Tan(Periodic, name="stablehlo.tan"): ...


class Atan2(Elementwise, name="stablehlo.atan2"): ...


class Chlo(Elementwise):
    """A function of real numbers that StableHLO spells by CHLO's definition of it."""


class Erf(Chlo, name="chlo.erf"):
    on_floats = np.vectorize(math.erf, otypes=[float])


class Erfc(Chlo, name="chlo.erfc"):
    on_floats = np.vectorize(math.erfc, otypes=[float])


class Asin(Chlo, name="chlo.asin"): ...


class Acos(Chlo, name="chlo.acos"): ...


class Atan(Chlo, name="chlo.atan"): ...


class Cosh(Chlo, name="chlo.cosh"): ...
