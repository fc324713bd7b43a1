"""An algorithm with its own update: hysteretic Q-learning (Matignon et al. 2007), here with no replay.

An agent learns less from a bad surprise than from a good one, since the cause may be a team-mate's exploration.
Each agent learns from its own reward. Run as a script, it trains on `spread`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

import covey
from covey.core import Action, Algorithm, Policy, Team, setting
from covey.parts import (
    ActionNoise,
    Inputs,
    LayerSettings,
    OptimiserSettings,
    TeamNetwork,
    TeamNormaliser,
    agent_transitions,
    lambda_returns,
    linear_schedule,
    masked_mean,
)


class EpsilonGreedy(Policy):
    network: TeamNetwork
    normaliser: TeamNormaliser
    epsilon: jax.Array
    team: Team = eqx.field(static=True)

    def values(self, steps):
        """Q as [..., agent, head, choice], for one step or a batch of them."""
        _, outputs = self.network.step(None, Inputs(self.normaliser(steps), steps.first, steps.acting))
        legal = self.team.legal(steps)
        return jnp.where(legal, outputs.reshape(legal.shape), -1e9)

    def noise(self, key):
        coin_key, action_key = jax.random.split(key)
        return jax.random.uniform(coin_key, (self.team.size, 1)), ActionNoise.draw(self.team, action_key)

    def act(self, memory, step, noise, mode):
        coin, random = noise[0], noise[1].uniform(self.team, step)
        explores = (coin < self.epsilon) & (mode != "greedy")
        return None, Action(jnp.where(explores, random.discrete, self.values(step).argmax(-1)), random.continuous), None


class State(NamedTuple):
    policy: EpsilonGreedy
    optimiser: Any


class Hysteretic(LayerSettings, OptimiserSettings, Algorithm[State]):
    name = "hysteretic"

    layer_norm: bool = True  # which is what makes a target network needless
    lr: float = 3e-3
    gamma: float = setting(0.9, "The discount.", low=0, high=1)
    td_lambda: float = setting(0.5, "λ of the targets.", low=0, high=1)
    beta: float = setting(0.5, "The weight of a value that was too high.", above=0, high=1)
    epochs: int = setting(4, "Gradient steps on each rollout.", low=1)

    def adapt_to_task(self, team, shape, steps, memory):
        if team.dims or team.env.turn_based:
            raise covey.InputError("hysteretic needs discrete actions, all taken at once. Use mappo here.")
        return self

    def init(self, team, shape, key):
        network = TeamNetwork(team, self, key, outputs=team.action_size, gain=0.1, encoder=self.encoder)
        normaliser = TeamNormaliser.start(team, self.normalise_observations)
        return State(EpsilonGreedy(network, normaliser, jnp.ones(()), team), self.start_optimiser(network))

    def policy(self, state, progress):
        return eqx.tree_at(lambda policy: policy.epsilon, state.policy, linear_schedule(1, 0.05, progress, over=0.2))

    def update(self, state, rollout, policies, progress, key):
        team, normaliser = state.policy.team, state.policy.normaliser
        steps, actions, _ = team.view_rollout(rollout)
        transitions, best = agent_transitions(steps), state.policy.values(steps).max(-1).sum(-1)
        targets = lambda_returns(transitions, best, self.gamma, self.td_lambda)

        def loss(network):
            values = EpsilonGreedy(network, normaliser, state.policy.epsilon, team).values(steps)[:-1]
            taken = jnp.take_along_axis(values, actions.discrete[..., None], -1).sum((-2, -1))
            errors = jnp.where(transitions.valid, targets - taken, 0)
            return masked_mean(jnp.where(errors > 0, 1, self.beta) * errors**2, transitions.valid)

        def step(carry, _):
            error, gradients = jax.value_and_grad(loss)(carry[0])
            return self.apply_gradients(*carry, gradients, self.learning_rate(progress))[:2], error

        carry = state.policy.network, state.optimiser
        (network, optimiser), errors = jax.lax.scan(step, carry, length=self.epochs)
        policy = EpsilonGreedy(network, normaliser.update(steps), state.policy.epsilon, team)
        return State(policy, optimiser), {"td_loss": errors.mean()}


if __name__ == "__main__":
    run = covey.train(Hysteretic(rollout_steps=512), "spread", steps=1_000_000)
    print(covey.evaluate(run).mean_return)
