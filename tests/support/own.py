"""A user's own algorithm and encoder, from public names alone. Stored runs were trained with them: do not edit."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from covey.core import Algorithm, Policy, Team
from covey.parts import (
    ActionDistribution,
    ActionNoise,
    Inputs,
    LayerSettings,
    OptimiserSettings,
    TeamNetwork,
    agent_transitions,
    lambda_returns,
    masked_mean,
)


class Encoder(eqx.Module):
    """Its fields have the names of those of Covey's dense layer, in the other order."""

    bias: jax.Array
    weight: jax.Array

    def __init__(self, spec, key):
        self.bias, self.weight = jnp.zeros(5), jax.random.normal(key, (spec.size, 5))

    def __call__(self, observation):
        return jnp.tanh(observation.vector @ self.weight + self.bias)


class SoftmaxPolicy(Policy):
    temperature: jax.Array
    network: TeamNetwork
    team: Team = eqx.field(static=True)

    def distribution(self, steps):
        _, outputs = self.network.step(None, Inputs(steps.observations, steps.first, steps.acting))
        log_std = jnp.zeros((self.team.size, self.team.dims))
        return ActionDistribution.of(self.team, outputs / self.temperature, self.team.legal(steps), log_std)

    def noise(self, key):
        return ActionNoise.draw(self.team, key)

    def act(self, memory, step, noise, mode):
        distribution = self.distribution(step)
        return None, distribution.mode() if mode == "greedy" else distribution.sample(noise), None


class State(NamedTuple):
    policy: SoftmaxPolicy
    optimiser: Any


class Reinforce(LayerSettings, OptimiserSettings, Algorithm[State]):
    name = "happo"  # not what it is, but a name that a later release is likely to use

    def init(self, team, shape, key):
        network = TeamNetwork(team, self, key, outputs=team.action_size, encoder=self.encoder)
        policy = SoftmaxPolicy(jnp.ones(()), network, team)
        return State(policy, self.start_optimiser(policy))

    def policy(self, state, progress):
        return state.policy

    def update(self, state, rollout, policies, progress, key):
        steps, actions, _ = state.policy.team.view_rollout(rollout)
        transitions = agent_transitions(steps)
        returns = lambda_returns(transitions, jnp.zeros_like(steps.reward), 0.9, 1.0)
        acted_on = jax.tree.map(lambda rows: rows[:-1], steps)

        def loss(policy):
            return -masked_mean(policy.distribution(acted_on).log_prob(actions) * returns, transitions.valid)

        value, gradients = jax.value_and_grad(loss)(state.policy)
        policy, optimiser, _ = self.apply_gradients(
            state.policy, state.optimiser, gradients, self.learning_rate(progress)
        )
        return State(policy, optimiser), {"policy_loss": value}
