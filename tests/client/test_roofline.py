import pytest

from hlo2trt import roofline
from hlo2trt.errors import InvalidRequestError
from hlo2trt.kernels import Kernel, KernelReport, KernelTotals, SourceLine


def kernel(line, kind="matmul", operand_type=None, bytes=0, flops=0):
    fields = {"segment": 0, "name": "k", "reads": [], "writes": []}
    sources = [SourceLine(file="m.py", line=line)]
    return Kernel(
        kind=kind, operand_type=operand_type, bytes=bytes, flops=flops, sources=sources, **fields
    )


def report(*kernels, **fields):
    totals = KernelTotals(**dict.fromkeys(KernelTotals.model_fields, 0))
    return KernelReport(totals=totals, kernels=list(kernels), **fields)


@pytest.mark.parametrize(
    ("operand_type", "tf32", "tflops"),
    [
        ("f32", False, 19.5),
        ("f32", True, 156),
        ("bf16", False, 312),
        (None, True, 19.5),
        ("i8", False, 624),
        ("f8", False, 624),
        ("f4", False, 1248),
    ],
)
def test_arithmetic_runs_at_the_rate_of_its_type(operand_type, tf32, tflops):
    busy = kernel(1, operand_type=operand_type, bytes=1000, flops=10**12)
    found = roofline.estimated(report(busy, tf32=tf32), "A100")
    assert found.estimate.seconds == pytest.approx(1 / tflops)


def test_lines_are_summed_slowest_first():
    kernels = [kernel(1, bytes=300), kernel(2, bytes=300), kernel(2, "move", bytes=600, flops=1)]
    found = roofline.estimated(report(*kernels, kernel(3, bytes=None)), "l4")
    assert [(str(line.source), line.kernels) for line in found.estimate.lines] == [
        ("m.py:2", [1, 2]),
        ("m.py:1", [0]),
        ("m.py:3", [3]),
    ]
    assert found.estimate.lines[0].seconds_by_kind == pytest.approx({"matmul": 1e-9, "move": 2e-9})


def test_the_default_gpu_is_one_that_the_engines_run_on():
    turing = report(compute_capabilities=[75])
    assert roofline.estimated(turing).estimate.gpu.name == "t4"
    assert roofline.estimated(turing).caveats == []
    assert roofline.estimated(turing, "l4").caveats == ["These engines were not built for the L4."]


def test_an_unknown_gpu_is_refused_with_the_known_ones():
    with pytest.raises(InvalidRequestError, match="rtx-4090"):
        roofline.estimated(report(), "abacus")
