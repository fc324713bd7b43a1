"""A user's policy may keep any memory, and may be an ensemble."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import covey
from covey.core import Action, Algorithm, Policy, setting
from covey.exporting.run_onnx import OnnxPolicy

SEEN = {"agent_0": np.ones(1, np.float32), "agent_1": np.ones(1, np.float32)}


class Awkward(NamedTuple):
    """These names mean something else in the exports of Covey's own policies."""

    member: jax.Array
    outputs: jax.Array
    observation: jax.Array


MEMORIES = {
    "bare": lambda: jnp.zeros(2),
    "number": lambda: jnp.zeros((), jnp.int32),
    "tuple": lambda: (jnp.zeros(2), jnp.zeros((2, 3))),
    "awkward": lambda: Awkward(jnp.zeros(2), jnp.zeros(2), jnp.zeros(2)),
    "not zeros": lambda: {"count": jnp.ones(2)},
}


class Counting(Policy):
    """It takes each action in turn, and stays with the first if any of its memory stands still."""

    stride: jax.Array
    memory: str = eqx.field(static=True)

    def initial_memory(self):
        return MEMORIES[self.memory]()

    def noise(self, key):
        return (jax.random.uniform(key, (2,)),)

    def act(self, memory, step, noise, mode):
        count = jnp.min(jnp.stack([leaf.min() for leaf in jax.tree.leaves(memory)])) * step.observations[0].vector[:, 0]
        choices = ((count * self.stride + noise[0] / 2) % 3).astype(jnp.int32)
        return jax.tree.map(lambda leaf: leaf + 1, memory), Action(choices[:, None], jnp.zeros((2, 0))), None


class Ensemble(Policy):
    alternatives: tuple[Counting, ...]

    def act(self, memory, step, noise, mode):
        return None, Action(jnp.zeros((2, 1), jnp.int32), jnp.zeros((2, 0))), None

    def members(self):
        return self.alternatives


class Counter(Algorithm[Policy]):
    name = "counter"

    memory: str = setting("bare", "Which of the memories it keeps, or ensemble.")

    def init(self, team, shape, key):
        if self.memory == "ensemble":
            return Ensemble(tuple(Counting(jnp.float32(stride), "bare") for stride in (1, 2)))
        return Counting(jnp.ones(()), self.memory)

    def policy(self, state, progress):
        return state

    def update(self, state, rollout, policies, progress, key):
        return state, {}


def trained(memory):
    return covey.train(
        Counter(memory=memory, rollout_steps=32, sample=True), "matrix", steps=16, eval_episodes=1, quiet=True
    )


def first_actions(player):
    player.reset()
    return [int(player.act(SEEN)["agent_1"]) for _ in range(4)]


@pytest.mark.parametrize("memory", MEMORIES)
def test_any_memory_is_exported(memory):
    run, expected = trained(memory), [1, 2, 0, 1] if memory == "not zeros" else [0, 1, 2, 0]
    assert first_actions(covey.load(run)) == expected
    covey.export(run, "policy.onnx")
    assert first_actions(OnnxPolicy("policy.onnx")) == expected


@pytest.mark.slow
def test_a_member_of_a_users_ensemble_is_loaded_scored_exported_and_frozen():
    run = trained("ensemble")
    assert first_actions(covey.load(run, member=1)) == [0, 2, 1, 0]
    assert covey.evaluate(run, member=0, episodes=1).mean_return == 8
    covey.export(run, "policy.onnx", member=1)
    assert first_actions(OnnxPolicy("policy.onnx")) == [0, 2, 1, 0]
    beside = covey.train({"agent_0": "iac", "agent_1": covey.load(run, member=1)}, "matrix", steps=80, quiet=True)
    assert first_actions(covey.load(beside)) == [0, 2, 1, 0]
