"""Spares the tests whatever no guard can change: exports, XLA's results and building engines."""

import hashlib
import itertools
import pickle
import re
import time
from functools import cached_property, partial

import jaxlib
import numpy as np

from hlo2trt.runner.xla import XlaProgram
from tests import harness
from tests.rewrites import reference, trials


class _Unbuilt(harness.Built):
    """The engine is built only for a test that asks for its kernels or its size."""

    def __init__(self, build, source):
        trial = trials.trial_of(source)
        self.plan, self.model, self._build = trial.plan, trial.model, partial(build, source)

    @cached_property
    def kernels(self):
        return self._build().kernels

    @cached_property
    def bytes(self):
        return self._build().bytes


class Shortcuts:
    def __init__(self, lasting, passing):
        """XLA's results go in the folder `lasting`. Exports, known only by their test, do not."""
        self._lasting, self._passing = lasting, passing
        self.start("")

    def start(self, test):
        self._exports = zip(itertools.repeat(test), itertools.count())
        self.spent = 0
        """CPU seconds that the test will not take the next time."""

    def install(self):
        """Before the tests are imported."""
        as_text, in_xla = harness.as_text, reference.in_xla
        create, run = XlaProgram.__init__, XlaProgram.run

        def exported(module, *arrays, **spelling):
            if isinstance(module, str):
                return module
            work = partial(as_text, module, *arrays, **spelling)
            return self._kept(self._passing, next(self._exports), work)

        def created(program, module, *others, **named):
            create(program, module, *others, **named)
            program.source = module

        def results(source, arrays, work):
            contents = [(str(x.dtype), x.shape, x.tobytes()) for x in map(np.asarray, arrays)]
            key = jaxlib.__version__, re.sub(rb"(?m)^#loc.*", b"", source), contents
            return self._kept(self._lasting, key, lambda: [*map(np.array, work())])

        harness.as_text, XlaProgram.__init__ = exported, created
        harness.build = partial(_Unbuilt, harness.build)
        XlaProgram.run = lambda self, xs: results(self.source, xs, partial(run, self, xs))
        reference.in_xla = lambda text, xs: results(text.encode(), xs, partial(in_xla, text, xs))

    def _kept(self, folder, key, work):
        path = folder / hashlib.sha256(repr(key).encode()).hexdigest()
        if path.exists():
            return pickle.loads(path.read_bytes())
        start, spent = time.process_time(), self.spent
        found = work()
        self.spent = spent + time.process_time() - start
        (draft := path.with_suffix(".new")).write_bytes(pickle.dumps(found))
        draft.replace(path)
        return found
