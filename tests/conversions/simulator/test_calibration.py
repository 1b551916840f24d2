"""ONNX's expected outputs, through NVIDIA's parser, check the simulator's reading of each layer."""

import re

import pytest

from tests.conversions.simulator import modes
from tests.conversions.simulator.extra_cases import extra_cases
from tests.conversions.simulator.onnx_route import judge, node_cases

pytestmark = pytest.mark.slow

# Why a case may disagree: patterns for its name, and for the problem that it shows.
EXPLAINED = {
    "No converter emits the layer, so the simulator lacks it": (
        r"gridsample.*|lrn.*|nonmaxsuppression.*|reversesequence.*",
        "no layer of this type",
    ),
    "Random values": (r"bernoulli.*", "differs"),
    "Ties in TopK, whose order TensorRT does not promise": (
        r"arg(max|min)_.*_example.*|hardmax_one_hot|top_k_same_values.*",
        "differs",
    ),
    "A cast of a value that its type cannot hold": (
        r"cast(like)?_FLOAT(16)?_to_(FLOAT8E4M3FN|INT4)(_expanded)?",
        "differs",
    ),
    "Negative scatter indices": (r"scatter_elements_with_negative_indices", "out of range"),
    "Zero points other than 0, which TensorRT does not take": (r"quantizelinear.*", "zero points"),
    "Attention over a row with every key masked": (r"attention_23_boolmask_fullymasked.*", "nan"),
    "TensorRT's own inferred shape keeps a last window that ONNX drops": (
        r"averagepool_2d_ceil_last_window_starts_on_pad|maxpool_2d_ceil_output_size_reduce_by_one",
        "has shape",
    ),
    "TensorRT documents resizing by the ratio of the lengths; ONNX uses the given scale": (
        r"resize_downsample_scales_(linear|cubic|cubic_A_n0p5_exclude_outside)",
        "differs",
    ),
    "The parser's layers round, overflow or cancel where ONNX's reference does not": (
        r"logsoftmax_(small_log_probability.*|tied_maxima|large_finite_gap)|stft(_with_window)?"
        r"|reduce_log_sum_exp_float16_large_sum|attention_4d_causal_fp16_expanded",
        "differs",
    ),
    "The parser ignores an attribute or an input": (
        r"attention_.*(nonpad.*(?<!expanded)|_window)|(gru|lstm|simple_rnn)_batchwise|mvn_epsilon"
        r"|spacetodepth_crd_mode_example",
        "differs",
    ),
    "The parser builds other arithmetic: a wrong default or constant, no abs, or no crop": (
        r"triu.*|hammingwindow(_symmetric|_alpha_beta)?|globallppool_(1d_p3|3d)|negative_pad_wrap",
        "differs",
    ),
    "The parser makes an input of a loop body's condition": (r"loop11", "parser asks for"),
}


@pytest.fixture(scope="module")
def standard():
    return {case.name: verdict for case in node_cases() if (verdict := judge(case))}


@pytest.fixture(scope="module")
def extra():
    return {case.name: judge(case) for case in extra_cases()}


def test_onnx_s_node_cases_pass_or_are_explained(standard):
    problems = {name: verdict.problem for name, verdict in standard.items() if verdict.problem}
    print(f"{len(standard) - len(problems)} of {len(standard)} parsed cases pass")
    for reason, (names, symptom) in EXPLAINED.items():
        found = [n for n in problems if re.fullmatch(names, n) and symptom in problems[n]]
        print(f"{len(found):4} {reason}")
        assert found, f"Nothing is left to explain by: {reason}"
        problems = {name: problem for name, problem in problems.items() if name not in found}
    assert problems == {}
    assert sum(not verdict.problem for verdict in standard.values()) >= 1150


def test_the_extra_cases_pass(extra):
    print(f"{len(extra)} extra cases")
    assert [name for name, verdict in extra.items() if not verdict or verdict.problem] == []


def test_the_manual_lists_exactly_the_calibrated_modes(standard, extra):
    covered = set().union(*(each.modes for each in [*standard.values(), *extra.values()]))
    assert covered == modes.calibrated()
    assert not covered & modes.uncalibrated()
