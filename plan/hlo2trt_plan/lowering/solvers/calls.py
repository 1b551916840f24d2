"""Recognises the calls that JAX exports for `cpu` and for `cuda`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import C64, C128, F32, F64, I32, TensorType
from hlo2trt_plan.sizes.expressions import Shape, minimum

LIBRARIES = re.compile(r"(lapack|blas|cusolver|cublas|cusparse)_\w+|cu_lu_pivots_to_permutation")
_TARGET = re.compile(r"(?:lapack_(?P<letter>[sdcz])|cusolver_)(?P<routine>[a-z]+)_ffi")
_LETTERS = {F32: "s", F64: "d", C64: "c", C128: "z"}
_OTHER_NAMES = {"ungqr": "orgqr", "unmqr": "ormqr", "heevd": "syevd", "gesdd": "gesvd"}
_TRANSPOSES = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}


def routine_of(
    op: Written, operands: Sequence[Value], results: Sequence[TensorType]
) -> o.Routine | None:
    """None for any call that is not exactly as JAX writes it."""
    target, given = op.attrs["call_target_name"], op.attrs.get("mhlo.backend_config") or {}
    if not operands or not isinstance(given, dict):
        return None
    a, shapes = operands[0], [x.shape for x in operands[: len(operands) - _shape_operands(op)]]
    if target == "cu_lu_pivots_to_permutation":
        batches = {x.shape[:-1] if x.shape and x.dtype == I32 else None for x in (a.type, *results)}
        fits = len(shapes) == len(results) == 1 and batches == {a.shape[:-1]}
        return o.Routine("permutation") if fits else None
    match = _TARGET.fullmatch(target)
    if not match or a.rank < 2 or a.dtype not in _LETTERS:
        return None
    if match["letter"] not in (None, _LETTERS[a.dtype]):
        return None
    routine = _routine(_OTHER_NAMES.get(match["routine"], match["routine"]), given)
    if not routine or not _has_layouts(op, by_columns=not given.get("transposed")):
        return None
    return routine if _fits(routine, shapes, [x.shape for x in results]) else None


def _shape_operands(op: Written) -> int:
    return len(op.attrs.get("indices_of_shape_operands", ()))


def _routine(name: str, given: Mapping[str, Any]) -> o.Routine | None:
    """LAPACK's settings are letters, and cuSOLVER's are flags."""
    letters = {key: chr(x) for key, x in given.items() if isinstance(x, int) and 64 < x < 91}
    lower = given.get("lower", {"L": True, "U": False}.get(letters.get("uplo", "")))
    match name:
        case "getrf" | "geqrf" | "orgqr":
            return o.Routine(name)
        case "potrf" | "syevd" if lower is not None and letters.get("mode", "V") == "V":
            return o.Routine(name, lower=lower)
        case "ormqr" if {"left", "transpose"} <= given.keys():
            transpose = "ADJOINT" if given["transpose"] else "NO_TRANSPOSE"
            return o.Routine(name, left=given["left"], transpose=transpose)
        case "trsm" if lower is not None and {"side", "diag"} <= letters.keys():
            left, unit = letters["side"] == "L", letters["diag"] == "U"
            how = _TRANSPOSES.get(letters.get("trans_x", ""))
            return o.Routine(name, lower, left, how, unit) if how else None
        case "gesvd" | "gesvdj" | "gesvdp":
            if not given.get("compute_uv", letters.get("mode") != "N"):
                return o.Routine("gesvd", vectors="none")
            if name != "gesvd":
                return o.Routine("gesvd", vectors="u, v")
            if letters.get("mode", "A") in "AS":
                return o.Routine(name, vectors="vt, u" if given.get("transposed") else "u, vt")
    return None


def _has_layouts(op: Written, *, by_columns: bool) -> bool:
    """The library sees memory, so another layout would be another matrix."""
    rank = op.operands[0].rank
    wanted = [rank - 2, rank - 1] if by_columns else [rank - 1, rank - 2]
    layouts = [*op.attrs.get("operand_layouts", ()), *op.attrs.get("result_layouts", ())]
    values = op.operands + op.results
    return len(layouts) == len(values) and all(
        [*layout[:2]] == wanted for x, layout in zip(values, layouts) if x.rank == rank
    )


def _fits(routine: o.Routine, operands: Sequence[Shape], results: Sequence[Shape]) -> bool:
    a, *others = operands
    batch, (height, width) = a[:-2], a[-2:]
    line, is_square = (*batch, minimum(height, width)), height == width
    side = -2 if routine.left else -1
    match routine.name, others:
        case "potrf", []:
            return is_square and results == [a, batch]
        case "getrf", []:
            return results == [a, line, batch]
        case "geqrf", []:
            return results == [a, line]
        case "syevd", []:
            return is_square and results == [a, line, batch]
        case "trsm", [b]:
            return is_square and results == [b] and b[:-2] == batch and b[side] == height
        case "orgqr", [factors]:
            return results == [a] and factors[:-1] == batch
        case "ormqr", [factors, c]:
            return results == [c] and factors[:-1] == c[:-2] == batch and c[side] == height
        case "gesvd", [] if len(results) == 5:
            u, v = results[2:4][:: -1 if routine.vectors == "vt, u" else 1]
            v = v if routine.vectors == "u, v" else (*v[:-2], *v[:-3:-1])
            shaped = all(
                x in ((*batch, size, size), (*batch, size, line[-1]))
                for x, size in ((u, height), (v, width))
            )
            return [*results[:2], results[4]] == [a, line, batch] and (
                shaped or routine.vectors == "none"
            )
    return False
