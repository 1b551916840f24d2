"""Plans a module and simulates its networks. No engine is built, so a trial takes milliseconds."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

import hlo2trt
from hlo2trt.report import Plan
from hlo2trt_conversions.driver import checking, planning, reporting
from hlo2trt_conversions.network import backends
from hlo2trt_plan.pipeline import optimise
from hlo2trt_plan.segmentation.segments import with_copies
from tests import harness
from tests.rewrites import reference

RTOL = {"float16": 2e-3, "bfloat16": 1.6e-2}
"""Two units in the last place; wider types get 4e-6."""


@dataclass
class Trial:
    plan: Plan
    model: hlo2trt.Model

    @property
    def ops(self):
        """The outermost ops in order, without their dialects: "reshape add"."""
        ops = [op for segment in self.plan.segments for op in segment.ops]
        return " ".join(op.name.partition(".")[2] for op in ops if op.name != "hlo2trt.copy")

    @property
    def patterns(self):
        return sum((Counter(segment.patterns) for segment in self.plan.segments), Counter())


def trial_of(source):
    backend = backends.backend(source.options.backend)
    program = with_copies(optimise(source.module, source.options, source.limits))
    planned = planning.plan(program, backend, source.options)
    manifest = reporting.manifest(source, planned, backend.target(source.options))
    return Trial(reporting.report(source, planned, manifest), checking.simulated(source, planned))


def assert_right(module, *arrays, shapes=None, given=(), also=(), rtol=None, atol=0, **options):
    """Like `assert_matches_xla`, with a tolerance that is only relative."""
    text = harness.as_text(module, *arrays, shapes=shapes, given=given)
    trial = _trial(text, [arrays, *also], options)
    for sample in (arrays, *also):
        for got, want in zip(trial.model(*sample), reference.in_xla(text, sample), strict=True):
            harness.assert_same([got], [want], _rtol(want) if rtol is None else rtol, atol)
    return trial


def table(cases):
    """A test for each named `case`."""

    @pytest.mark.slow
    @pytest.mark.parametrize("name", cases)
    def test(name):
        cases[name]()

    return test


def case(module, *arrays, ops=None, has="", lacks="", departs=None, **how):
    """It gives XLA's numbers.

    Where that is the point, it does so by exactly the `ops`, or with some and without others, and
    lists a departure that says `departs`, or none if that is "".
    """

    def check():
        trial = assert_right(module, *arrays, **how)
        assert ops is None or trial.ops == ops, trial.ops
        assert {*has.split()} == {*f"{has} {lacks}".split()} & {*trial.ops.split()}, trial.ops
        said = " ".join(cause.message for cause in trial.plan.departures)
        assert departs is None or (departs in said if departs else not said), said

    return check


def assert_right_but_for_rounding(text, samples, atol=0):
    """For a module that nobody chose, and that may amplify its own rounding.

    Results that are not finite in XLA are left out: raised layers may treat those differently.
    """
    trial = _trial(text, samples, {})
    for sample in samples:
        pairs = zip(trial.model(*sample), reference.in_xla(text, sample), strict=True)
        for index, (got, want) in enumerate(pairs):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            ours, theirs = got.astype(float), want.astype(float)
            with np.errstate(invalid="ignore"):
                gap = np.nan_to_num(abs(ours - theirs), nan=np.inf, posinf=np.inf)
                excess = np.where(np.isfinite(theirs), gap - _rtol(want) * abs(theirs) - atol, 0)
            if (excess > 0).any():
                wrong = excess > 8 * reference.rounding_errors(text, sample)[index]
                assert not wrong.any(), f"{got[wrong][:4]} where XLA has {want[wrong][:4]}"
    return trial


def _rtol(array):
    return RTOL.get(array.dtype.name, 4e-6)


def _trial(text, samples, options):
    if "?" in text and not options.keys() & {"dims", "profiles"}:
        shapes = [np.array([x.shape for x in column], int) for column in zip(*samples)]
        bounds = [
            {"min": s.min(0).tolist(), "opt": s[0].tolist(), "max": s.max(0).tolist()}
            for s in shapes
        ]
        options = options | {"profiles": [{f"in{i}": each for i, each in enumerate(bounds)}]}
    return trial_of(harness.read(text, **options))


def varying(*shapes, **ranges):
    """Arguments for `case`, as `varying("n, 4", n=(1, 8))`."""
    dims = {name: {"min": lo, "opt": hi, "max": hi} for name, (lo, hi) in ranges.items()}
    return {"shapes": [*shapes], "dims": dims}
