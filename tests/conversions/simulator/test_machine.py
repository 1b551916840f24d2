"""Inputs, control flow and the checks made of every result."""

import time
import weakref

import numpy as np
import pytest
import tensorrt_rtx as trt
from numpy import float32, int32

from hlo2trt.errors import LimitExceededError
from hlo2trt_conversions.simulator import SimulationError
from hlo2trt_conversions.simulator.layers import registry
from hlo2trt_conversions.simulator.numerics import garbage
from tests.conversions.simulator.networks import Net, out


def counted(net, count):
    loop = net.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    return loop


def carry(loop, initial, update):
    """The carried tensor, whose next value is `update` of it."""
    recurrence = loop.add_recurrence(initial)
    recurrence.set_input(1, update(out(recurrence)))
    return out(recurrence)


def last(loop, tensor):
    return out(loop.add_loop_output(tensor, trt.LoopOutput.LAST_VALUE))


def scanned(loop, tensor, length, kind=trt.LoopOutput.CONCATENATE, axis=0):
    layer = loop.add_loop_output(tensor, kind, axis)
    layer.set_input(1, length)
    return out(layer)


def branch(net, condition, operand, then, otherwise):
    conditional = net.add_if_conditional()
    conditional.set_condition(condition)
    inner = out(conditional.add_input(operand))
    return out(conditional.add_output(then(inner), otherwise(inner)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, r"takes \['in0'\], not \[\]"),
        ({"in0": np.zeros((1, 2))}, r"'in0' is float64\[1, 2\], but TensorRT expects float32"),
        ({"in0": np.zeros((1, 3), float32)}, r"expects float32\[-1, 2\]"),
    ],
)
def test_inputs_must_fit(given, message):
    net = Net()
    x = net.input(float32([[1, 2]]), (-1, 2))
    net.inputs = given
    with pytest.raises(SimulationError, match=message):
        net.run(x)


def test_dimensions_of_one_name_must_agree():
    net = Net()
    a, b = net.input(float32([1, 2]), (-1,)), net.input(float32([1]), (-1,))
    for tensor in (a, b):
        tensor.set_dimension_name(0, "n")
    with pytest.raises(SimulationError, match="'n' is both 2 and 1"):
        net.run(net.binary("SUM", a, b))


def test_each_result_is_checked_against_tensorrt_s_inference(monkeypatch):
    monkeypatch.setitem(registry._PREPARERS, "ELEMENTWISE", lambda node: lambda a, b: a[:1])
    net = Net()
    x = net.input(float32([1, 2]))
    with pytest.raises(SimulationError, match=r"is float32\[1\], but .* expects float32\[2\]"):
        net.run(net.binary("SUM", x, x))


def test_outputs_share_no_memory_with_inputs():
    net = Net()
    assert not np.shares_memory(net.run(net.input(float32([1]))), net.inputs["in0"])


def test_a_long_chain_holds_few_values_at_once():
    net, seen, alive = Net(), [], []
    x = one = net.input(float32([1]))
    for _ in range(1200):
        x = net.binary("SUM", x, one)

    def observe(name, value):
        seen.append(weakref.ref(value))
        alive.append(sum(reference() is not None for reference in seen[-10:]))

    assert net.run(x, observe=observe) == 1201
    assert (len(alive), max(alive)) == (1202, 3)  # the input is held too


def test_an_assertion_is_checked_though_nothing_reads_it():
    net = Net()
    x = net.input(float32([1, 2]), (-1,))
    holds = net.binary("EQUAL", out(net.add_shape(x)), net.constant(np.int64([3])))
    net.add_assertion(holds, "needs three")
    with pytest.raises(SimulationError, match="needs three"):
        net.run(x)


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_a_while_loop_with_a_conditional_inside(start, steps):
    net = Net()
    one, two, three = (net.constant(int32(each)) for each in (1, 2, 3))

    def collatz(n):
        even = net.binary("EQUAL", net.binary("PROD", net.binary("DIV", n, two), two), n)
        return branch(
            net,
            even,
            n,
            lambda n: net.binary("DIV", n, two),
            lambda n: net.binary("SUM", net.binary("PROD", n, three), one),
        )

    loop = net.add_loop()
    n = carry(loop, net.input(int32(start)), collatz)
    taken = carry(loop, net.constant(int32(0)), lambda count: net.binary("SUM", count, one))
    loop.add_trip_limit(net.binary("GREATER", n, one), trt.TripLimit.WHILE)
    assert net.run(last(loop, taken)) == steps


def test_an_inner_loop_takes_its_count_from_the_outer():
    net = Net()
    one, zero = net.constant(int32(1)), net.constant(int32(0))
    outer = counted(net, net.input(int32(5)))
    index = carry(outer, zero, lambda i: net.binary("SUM", i, one))

    def add_square(total):
        inner = counted(net, index)
        return last(inner, carry(inner, total, lambda t: net.binary("SUM", t, index)))

    assert net.run(last(outer, carry(outer, zero, add_square))) == 30


def test_carried_values_change_together():
    net = Net()
    loop = counted(net, net.input(int32(3)))
    a, b = (loop.add_recurrence(net.constant(int32(each))) for each in (1, 2))
    a.set_input(1, out(b))
    b.set_input(1, out(a))
    assert net.run(last(loop, out(a)), last(loop, out(b))) == [2, 1]


def test_iterators_and_scan_outputs():
    net = Net()
    count, longer = net.input(int32(2)), net.constant(int32(3))
    loop = counted(net, count)
    column = out(loop.add_iterator(net.input(int32([[1, 2, 3], [4, 5, 6]])), 1, True))
    forward = scanned(loop, column, longer)
    backward = scanned(loop, column, count, trt.LoopOutput.REVERSE, axis=1)
    assert [each.tolist() for each in net.run(forward, backward)] == [
        [[2, 5], [1, 4], [garbage(np.dtype(int32))] * 2],
        [[1, 2], [4, 5]],
    ]


def test_a_scan_of_no_steps_still_has_its_dynamic_shape():
    net = Net()
    count = net.input(int32(0))
    loop = counted(net, count)
    row = out(loop.add_iterator(net.input(np.zeros((0, 3), float32), (-1, -1))))
    assert net.run(scanned(loop, net.binary("SUM", row, row), count)).shape == (0, 3)


def test_a_carried_value_may_not_change_shape():
    net = Net()
    loop = counted(net, net.input(int32(2)))
    other = net.input(float32([1, 2]), (-1,))
    grown = carry(loop, net.input(float32([1]), (-1,)), lambda x: net.binary("SUM", x, other))
    with pytest.raises(SimulationError, match=r"changes shape from \[1\] to \[2\]"):
        net.run(last(loop, grown))


def test_an_endless_loop_meets_its_deadline():
    net = Net()
    loop = net.add_loop()
    going = carry(loop, net.input(True), lambda going: going)
    loop.add_trip_limit(going, trt.TripLimit.WHILE)
    with pytest.raises(LimitExceededError):
        net.run(last(loop, going), deadline=time.monotonic() + 0.02)


def test_only_the_taken_branch_runs_and_is_observed():
    net, seen = Net(), []
    zero = net.input(int32([0]))
    result = branch(
        net,
        net.input(False),
        net.input(int32([4])),
        lambda x: net.binary("DIV", x, zero),
        lambda x: net.binary("SUM", x, x),
    )
    assert net.run(result, observe=lambda name, value: seen.append(name)) == 8
    computed = [name for name in seen if "ElementWise" in name]
    assert len(computed) == 1
    assert seen[:3] + seen[-2:] == ["in0", "in1", "in2", result.name, net.get_output(0).name]


def test_what_depends_on_no_input_of_a_conditional_runs_outside_it():
    net = Net()
    zero = net.input(int32([0]))
    result = branch(
        net, net.input(False), zero, lambda _: net.binary("DIV", zero, zero), lambda x: x
    )
    with pytest.raises(SimulationError, match="divided by zero"):
        net.run(result)
