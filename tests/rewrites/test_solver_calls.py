"""A solver's call converts only if it is exactly as JAX writes it."""
# ruff: noqa: E501 (one call to a line)

from dataclasses import dataclass, replace

import pytest

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.pipeline import optimise
from tests.harness import one_op, read


@dataclass(frozen=True)
class Call:
    target: str
    settings: str
    signature: str
    """As "2x4x4 -> 2x4x4 2xi32", in f32 unless it says otherwise."""

    @property
    def converts(self):
        sides = [side.split() for side in self.signature.split("->")]
        ranks = [[len(_sizes(x)) for x in side] for side in sides]
        most = max(ranks[0], default=0)
        operands, results = ([f"tensor<{_typed(x)}>" for x in side] for side in sides)
        attributes = [f'call_target_name = "{self.target}"']
        attributes += [f"mhlo.backend_config = {self.settings}"] * bool(self.settings)
        for name, side in zip(("operand", "result"), ranks):
            layouts = (_layout(rank, by_columns=rank == most) for rank in side)
            attributes.append(f"{name}_layouts = [{', '.join(layouts)}]")
        source = read(one_op("custom_call", operands, ", ".join(attributes), results))
        ops = optimise(source.module, source.options).graph.body.ops
        (call,) = (op for op in ops if op.is_a(o.CustomCall))
        return call.kind.routine is not None

    def changed(self, old, new):
        assert old in self.signature + self.settings
        settings, signature = (x.replace(old, new) for x in (self.settings, self.signature))
        return replace(self, settings=settings, signature=signature)


def _sizes(spelt):
    return [part for part in spelt.split("x") if part.isdigit()]


def _typed(spelt):
    return f"{spelt}xf32" if spelt.rpartition("x")[2].isdigit() else spelt


def _layout(rank, by_columns):
    axes = [*range(rank)][::-1]
    axes[:2] = axes[:2][:: -1 if by_columns else 1]
    return f"dense<{axes or ''}> : tensor<{rank}xindex>"


def letters(**given):
    return "{" + ", ".join(f"{key} = {ord(x)} : ui8" for key, x in given.items()) + "}"


CALLS = {
    "potrf": Call("lapack_spotrf_ffi", letters(uplo="L"), "2x4x4 -> 2x4x4 2xi32"),
    "getrf": Call("cusolver_getrf_ffi", "", "2x4x6 -> 2x4x6 2x4xi32 2xi32"),
    "geqrf": Call("cusolver_geqrf_ffi", "", "2x4x6 -> 2x4x6 2x4"),
    "orgqr": Call("cusolver_orgqr_ffi", "", "2x6x4 2x4 -> 2x6x4"),
    "ormqr": Call("cusolver_ormqr_ffi", "{left = true, transpose = true}", "2x6x4 2x4 2x6x8 -> 2x6x8"),
    "syevd": Call("lapack_ssyevd_ffi", letters(mode="V", uplo="L"), "2x4x4 -> 2x4x4 2x4 2xi32"),
    "trsm": Call("lapack_strsm_ffi", letters(diag="N", side="L", trans_x="N", uplo="L"), "2x4x4 2x4x8 -> 2x4x8"),
    "gesdd": Call("lapack_sgesdd_ffi", letters(mode="S"), "2x4x6 -> 2x4x6 2x4 2x4x4 2x4x6 2xi32"),
    "pivots": Call("cu_lu_pivots_to_permutation", "", "2x4xi32 -> 2x6xi32"),
}  # fmt: skip
CHANGES = [
    *[(name, "-> 2x", "-> 3x") for name in CALLS],
    *[(name, "2x4x4", "2x4x5") for name in ("potrf", "syevd", "trsm")],
    ("trsm", "2x4x8", "3x4x8"),
    ("trsm", "2x4x8", "2x5x8"),
    ("trsm", "uplo", "other"),
    ("trsm", "side", "other"),
    ("trsm", "trans_x", "other"),
    ("orgqr", " 2x4 ", " 3x4 "),
    ("ormqr", " 2x4 ", " 3x4 "),
    ("ormqr", "2x6x8", "2x5x8"),
    ("ormqr", "left", "other"),
    ("syevd", "mode = 86", "mode = 78"),
    ("gesdd", "mode = 83", "mode = 79"),
    ("gesdd", "2x4x4", "2x4x5"),
    ("gesdd", " 2xi32", ""),
    ("getrf", "2x4x6", "2x4x6xf16"),
    ("getrf", "2x4x6", "4"),
    ("getrf", "2x4x6 ->", "->"),
    ("potrf", letters(uplo="L"), '"L"'),
    ("pivots", "i32", "i64"),
    ("pivots", "2x4xi32 -> 2x6xi32", "i32 -> i32"),
]


@pytest.mark.parametrize("name", CALLS)
def test_a_call_as_jax_writes_it_converts(name):
    assert CALLS[name].converts


@pytest.mark.parametrize(("name", "old", "new"), CHANGES)
def test_a_near_miss_is_left_to_its_library(name, old, new):
    assert not CALLS[name].changed(old, new).converts
