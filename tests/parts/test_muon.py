from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import covey
from covey.parts.layers.dense import Dense
from covey.parts.rl.muon import orthogonalise


def plain_newton_schulz(x):
    x = np.asarray(x, np.float64) / np.linalg.norm(x)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (32, 32)])
def test_each_matrix_of_a_stack_is_iterated_as_in_the_paper(shape):
    stack = np.random.default_rng(0).normal(size=(2, *shape)) * np.array([1e-6, 1e3])[:, None, None]
    for found, matrix in zip(orthogonalise(jnp.asarray(stack)), stack, strict=True):
        np.testing.assert_allclose(found, plain_newton_schulz(matrix), atol=2e-3)


def test_a_matrix_of_rank_one_or_zero_gives_a_step_of_that_rank():
    rng = np.random.default_rng(0)
    sizes = np.linalg.svd(orthogonalise(jnp.outer(rng.normal(size=64), rng.normal(size=200))), compute_uv=False)
    assert 0.6 < sizes[0] < 1.2
    assert sizes[1] < 0.01
    assert not orthogonalise(jnp.zeros((16, 16))).any()


class Layers(NamedTuple):
    multi_head: Dense
    users: eqx.nn.Linear
    narrow: Dense
    last: Dense

    output_layers = ("last",)


def test_only_hidden_matrices_leave_adams_direction():
    key = jax.random.key(0)
    weights = Layers(Dense(32, 64, key), eqx.nn.Linear(32, 64, key=key), Dense(4, 64, key), Dense(64, 32, key))
    gradients = jax.tree.map(lambda w: jax.random.normal(key, w.shape), weights)

    def step(optimiser):
        method = covey.MAPPO(optimiser=optimiser)
        after = method.apply_gradients(weights, method.start_optimiser(weights), gradients, 1.0)[0]
        return jax.tree.map(jnp.subtract, weights, after)._asdict()

    muon, adam = step("muon"), step("adam")
    for name, layer in muon.items():
        np.testing.assert_array_equal(layer.bias, adam[name].bias)
        if name in ("narrow", "last"):
            np.testing.assert_array_equal(layer.weight, adam[name].weight)
        else:  # scaled so that its entries have a root mean square near 0.4
            expected = 0.4 * 8 * plain_newton_schulz(getattr(gradients, name).weight)
            np.testing.assert_allclose(layer.weight, expected, atol=0.01)
