"""Puts one random program through the compiler."""

import traceback
from dataclasses import replace

import numpy as np

from hlo2trt_conversions.driver import planning
from hlo2trt_conversions.driver.checking import in_xla, simulated
from hlo2trt_conversions.network import backends
from hlo2trt_plan.graph.ssa import Region
from hlo2trt_plan.graph.types import is_whole
from hlo2trt_plan.pipeline import optimise
from hlo2trt_plan.segmentation.segments import with_copies
from tests.fuzz.judging import Judge
from tests.fuzz.programs import program
from tests.fuzz.verdicts import Verdict
from tests.harness import build, read


class Trial:
    """`expect` is told what verdict a crash or an exception would deserve from now on."""

    def __init__(self, seed, expect):
        self._seed, self._expect = seed, expect

    def verdict(self, thorough):
        """`thorough` also builds the engine, forces ops into the fallback and checks the ranges."""
        try:
            with np.errstate(all="ignore"):
                return self._verdict(thorough)
        except Exception as error:
            traceback.print_exc()
            return self._pending.because(f"{type(error).__name__}: {error}")

    def _now(self, kind, doing):
        self._pending = Verdict(kind, doing)
        self._expect(self._pending)

    def _verdict(self, thorough):
        self._now("failed", "making the program")
        self._given = given = program(self._seed)
        if given.options["dims"] and not thorough:
            del given.samples[1:]  # XLA compiles anew for each size
        self._now("xla", "running the module in XLA")
        self._judge = Judge(given)
        self._now("failed", "compiling")
        source = read(given.text, **given.options)
        optimised = optimise(source.module, source.options)
        if thorough:
            model = build(source).model
        else:
            backend = backends.backend(source.options.backend)
            model = simulated(
                source, planning.plan(with_copies(optimised), backend, source.options)
            )
        verdict = self._judged("the network", model)
        if thorough:
            verdict = verdict or self._with_fallback(optimised) or self._ranges(source, optimised)
        parts = [segment.backend for segment in model.manifest.segments]
        return verdict or Verdict("right" if parts == ["tensorrt"] else "split", " ".join(parts))

    def _judged(self, what, model, count=None):
        for index, sample in enumerate(self._given.samples):
            self._now("failed", f"running {what}")
            if any(segment.backend == "xla" for segment in model.manifest.segments):
                self._expect(Verdict("xla", f"running {what}"))  # only XLA can crash here
            results = model(*sample)[:count]
            self._now("failed", "judging")
            self._expect(Verdict("xla", "running the wider module in XLA"))
            if fault := self._judge.fault(index, results):
                fault = f"{what}, sample {index}: {fault}"
                self._now("wrong", f"{fault}; asking the interpreter")
                if self._judge.interpreter_agrees(index, results):
                    return Verdict("xla", f"{fault}, but the interpreter agrees")
                return Verdict("wrong", fault)
        return None

    def _with_fallback(self, optimised):
        """The model refuses a manifest that reads a tensor before it is made or when freed."""
        self._now("failed", "compiling with a fallback")
        names = sorted({op.name for op in optimised.graph.body.ops})
        chosen = np.random.default_rng(self._seed).random(len(names)) < 0.4
        forced = [name for name, is_chosen in zip(names, chosen) if is_chosen]
        source = read(self._given.text, force_fallback=forced, **self._given.options)
        return self._judged(f"the plan with {forced} in XLA", build(source).model)

    def _ranges(self, source, optimised):
        """Runs the optimised graph in XLA, with every value as a result."""
        self._now("failed", "writing the graph")
        graph = optimised.graph
        values = [x for op in graph.body.ops for x in op.results if x.array is None]
        body = Region(graph.body.arguments, graph.body.ops, [*graph.body.results, *values])
        names = [f"value{index}" for index in range(len(body.results))]
        watched = replace(optimised, reference=replace(graph, body=body), output_names=names)
        model = in_xla(source, watched)  # which checks every shape against its formula
        if verdict := self._judged("the graph", model, len(graph.body.results)):
            return verdict
        for sample in self._given.samples:
            for value, spec, x in zip(body.results, model.manifest.outputs, model(*sample)):
                fits = all(size <= most for size, most in zip(x.shape, spec.max_shape))
                if is_whole(value.dtype) and x.size:
                    span = graph.facts.ranges[value]
                    fits &= int(x.min()) in span and int(x.max()) in span
                if not fits:
                    return Verdict("wrong", f"a result of {value.op.name} leaves its bounds")
        return None
