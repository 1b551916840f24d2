import itertools
from json import dumps as flag

import jax
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, bf16, normal, one_op


@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize("spatial", [1, 2, 3])
def test_transposed_convolution(spatial, dtype):
    kernel = normal(*[3] * spatial, 2, 4, dtype=dtype) / dtype(4)
    x = normal(2, *[4] * spatial, 2, dtype=dtype)
    built = assert_matches_xla(lambda x: lax.conv_transpose(x, kernel, (2,) * spatial, "SAME"), x)
    assert ("DECONVOLUTION" in built.layers) == (dtype == np.float32)


def test_gradients_of_a_grouped_convolution_use_batch_groups_and_tensor_kernels():
    def loss(x, kernel):
        return (
            lax.conv_general_dilated(x, kernel, (2, 1), "SAME", feature_group_count=2) ** 2
        ).sum()

    assert_matches_xla(jax.grad(loss, (0, 1)), normal(2, 4, 6, 5), normal(6, 2, 3, 2), atol=1e-3)


def test_convolution_with_unknown_sizes():
    kernel = normal(3, 2, 3, 3)
    samples = [(normal(b, 2, h, 7),) for b, h in ((2, 8), (1, 3), (3, 13))]

    def function(x):
        return lax.conv_general_dilated(x, kernel, (2, 3), "SAME")

    assert_matches_xla(function, *samples[0], shapes=["b, 2, h, 7"], also=samples[1:])


@pytest.mark.parametrize(
    ("left", "lower", "transposed"), list(itertools.product([True, False], repeat=3))
)
def test_triangular_solve(left, lower, transposed):
    attributes = (
        f"left_side = {flag(left)}, lower = {flag(lower)}, "
        f"unit_diagonal = {flag(left == lower)}, transpose_a = "
        f"#stablehlo<transpose {'TRANSPOSE' if transposed else 'NO_TRANSPOSE'}>"
    )
    module = one_op("triangular_solve", ["tensor<2x6x6xf32>"] * 2, attributes)
    assert_matches_xla(
        module, normal(2, 6, 6) / 2 + 3 * np.eye(6, dtype=np.float32), normal(2, 6, 6, seed=1)
    )


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky(lower):
    root = normal(2, 6, 6)
    matrices = root @ root.mT + np.eye(6, dtype=np.float32)
    module = one_op("cholesky", ["tensor<2x6x6xf32>"], f"lower = {flag(lower)}")
    assert_matches_xla(module, matrices, also=[(matrices * np.float32([[[1]], [[-1]]]),)])


def test_the_deprecated_einsum():
    types = ["tensor<2x3x4xf32>", "tensor<4x2x5xf32>"]
    module = one_op("einsum", types, 'einsum_config = "bik,kbj->jbi"', ["tensor<5x2x3xf32>"])
    assert_matches_xla(module, normal(2, 3, 4), normal(4, 2, 5))
