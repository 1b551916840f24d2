"""What changes a module's digest, and what changes that of its weights."""

import gzip
import re

import jax.numpy as jnp
import numpy as np
import pytest

from hlo2trt_conversions.driver import digests
from tests.entries.bundles import saved
from tests.harness import as_text, export, normal, read
from tests.service.modules import DYNAMIC, remembering, tiny

X, U, V = normal(2, 4), normal(4, 4, seed=1), normal(4, 4, seed=2)


def model(first=U, second=V, scale=2.0, order=(1, 0, 3, 2)):
    return lambda x: (jnp.tanh(x @ first) @ second * scale)[:, np.array(order)]


def of(module, **options):
    found = digests.of(read(module, **options))
    return found.module, found.weights


def test_form_locations_and_options_change_neither():
    text = as_text(model(), X)
    others = [
        of(gzip.compress(text.encode())),
        of(re.sub(r":\d+:\d+", ":1:1", text).replace('loc("x")', 'loc("y")')),
        of(bytes(export(model(), X).serialize())),
        of(text, precision="fp16", simulatable=True, names="module"),
    ]
    assert others == [of(text)] * 4


@pytest.mark.parametrize(
    ("changes", "differ"),
    [
        ({"second": V + np.eye(4, dtype=np.float32)}, [False, True]),
        ({"first": V, "second": U}, [False, True]),
        ({"first": np.ones((4, 4), np.float32)}, [False, True]),
        ({"scale": 3.0}, [True, False]),
        ({"order": (1, 0, 2, 3)}, [True, False]),
    ],
    ids=["a weight", "their order", "one value", "a scalar", "indices"],
)
def test_each_change_shows_in_one_digest_and_in_the_fingerprint(changes, differ):
    before, after = (read(as_text(model(**given), X)) for given in ({}, changes))
    a, b = digests.of(before), digests.of(after)
    assert [a.module != b.module, a.weights != b.weights] == differ
    assert digests.fingerprint(before) != digests.fingerprint(after)


def test_another_size_of_a_repeated_value_keeps_the_weights():
    (module, weights), larger = of(tiny(0.5)), of(tiny(0.5).replace("4xf32", "8xf32"))
    assert module != larger[0] and weights == larger[1] != of(tiny(0.25))[1]
    assert of(DYNAMIC)[1] is None


def test_weight_files_count_by_argument_whatever_their_keys(tmp_path):
    def bound(name, arrays):
        return of(remembering(2), weights=saved(tmp_path / name, arrays))

    module, weights = bound("named", {"w": U, "b": X[:1]})
    assert bound("numbered", {"arg0": U, "arg1": X[:1]}) == (module, weights)
    other = bound("other", {"w": V, "b": X[:1]})
    assert other[0] == module and other[1] != weights


def test_the_fingerprint_tells_which_argument_is_bound(tmp_path):
    text = as_text(lambda a, b: a - b, U, U)
    sources = (read(text, weights=saved(tmp_path / key, {key: U})) for key in ("arg0", "arg1"))
    assert len({*map(digests.fingerprint, sources)}) == 2
