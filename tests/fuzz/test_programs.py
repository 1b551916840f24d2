"""Random programs against XLA. `--programs 0:5000` chooses the seeds."""

from dataclasses import replace

import numpy as np

from conversions.checking import in_xla
from hlo2trt.runner.xla import XlaProgram
from plan.graph.ssa import Region
from plan.graph.types import is_whole
from plan.program import optimise
from tests.fuzz.programs import program
from tests.harness import assert_matches_xla, assert_same, read


def test_the_engine_computes_what_xla_does(seed):
    given = program(seed)
    first, *others = given.samples
    assert_matches_xla(given.text, *first, also=others, **given.options)


def test_with_random_ops_in_the_fallback_the_plan_computes_the_same(seed):
    given = program(seed)
    ops = optimise(
        (source := read(given.text, **given.options)).module, source.options
    ).graph.body.ops
    names = sorted({op.name for op in ops})
    forced = [name for name in names if np.random.default_rng([seed, len(name)]).random() < 0.4]
    first, *others = given.samples
    # The model refuses a manifest that reads a tensor before it is made or after it is freed.
    assert_matches_xla(
        given.text, *first, also=others[-1:], whole=False, force_fallback=forced, **given.options
    )


def test_simplifying_keeps_results_and_every_value_lies_within_its_bounds(seed):
    given = program(seed)
    source = read(given.text, **given.options)
    planned = optimise(source.module, source.options)
    graph = planned.graph
    values = [result for op in graph.body.ops for result in op.results if result.array is None]
    body = Region(graph.body.arguments, graph.body.ops, [*graph.body.results, *values])
    names = [f"value{index}" for index in range(len(body.results))]
    model = in_xla(
        source, replace(planned, reference=replace(graph, body=body), output_names=names)
    )
    for sample in given.samples[-2:]:
        results = model(*sample)  # which checks every shape against its formula
        assert_same(results[:2], XlaProgram(given.text.encode())(sample))
        for value, spec, result in zip(body.results, model.manifest.outputs, results):
            assert all(size <= most for size, most in zip(result.shape, spec.max_shape))
            if is_whole(value.dtype) and result.size:
                span = graph.facts.ranges[value]
                assert span.lo <= int(result.min()) and int(result.max()) <= span.hi
