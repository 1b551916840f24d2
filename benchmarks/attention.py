"""Kernels and bytes of one attention over 1,024 tokens, with 8 heads of 64, in each spelling.

.venv/bin/python -m benchmarks.attention
"""

import sys
from typing import Any

import numpy as np

from benchmarks.measuring import MB, print_table, verdict
from hlo2trt.kernels import KernelTotals
from tests import harness
from tests.conversions.attention_spellings import SPELLINGS, arguments, symbolic_shapes

MOST_BYTES = 14 * MB
_SIZES = {"b": {"min": 1, "opt": 1, "max": 4}, "t": {"min": 2, "opt": 1024, "max": 2048}}
_FORMS: dict[str, dict[str, Any]] = {
    "f16": {"dtype": np.float16},
    "bf16": {"dtype": harness.bf16},
    "f16, `--fp16`": {"dtype": np.float16, "precision": "fp16", "activations": "half"},
    "f16, dynamic": {"dtype": np.float16, "dims": _SIZES},
}


def totals(name: str, dtype: Any, **options: Any) -> KernelTotals:
    function, kinds = SPELLINGS[name]
    arrays = arguments(kinds, dtype, batch=1, length=1024, heads=8, width=64)
    shapes = symbolic_shapes(kinds) if "dims" in options else None
    text = harness.as_text(function, *arrays, shapes=shapes)
    return harness.build(harness.read(text, **options)).kernels.totals


def meets_target(found: KernelTotals) -> bool:
    return found.fused_attentions == 1 and not found.unsized_kernels and found.bytes < MOST_BYTES


def main() -> int:
    found = {name: [totals(name, **form) for form in _FORMS.values()] for name in SPELLINGS}
    print(
        f"Kernels and MB moved. The target is one fused attention, under {MOST_BYTES // MB} MB.\n"
    )
    print_table(
        ["Spelling", *_FORMS, "Target"],
        (
            [
                name,
                *(f"{x.kernels}, {x.bytes / MB:.1f}" for x in row),
                verdict(all(map(meets_target, row))),
            ]
            for name, row in found.items()
        ),
    )
    return 0 if all(meets_target(x) for row in found.values() for x in row) else 1


if __name__ == "__main__":
    sys.exit(main())
