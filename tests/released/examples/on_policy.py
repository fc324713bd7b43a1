"""An on-policy method of your own: advantage-weighted regression (Peng et al. 2019), with a centralised critic.

covey train examples/on_policy.py:AWR spread --algo.gamma 0.9
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from covey.core import setting
from covey.parts import Actor, ActorPolicy, Objective, OnPolicy, ValueCritic, lambda_returns, masked_mean, value_loss


class Weights(NamedTuple):
    actor: Actor
    critic: ValueCritic


class AWR(OnPolicy):
    """Each agent imitates its own actions, weighted by the exponential of their advantages."""

    name = "awr"

    lr: float = 2e-3
    td_lambda: float = setting(0.8, "λ of the returns.", low=0, high=1)
    temperature: float = setting(1.0, "β, by which the standardised advantages are divided.", above=0)

    def reads_state(self):
        return True

    def networks(self, team, key):
        actor_key, critic_key = jax.random.split(key)
        return Weights(Actor(team, self, actor_key), ValueCritic(team, self, critic_key, reads="both"))

    def policy(self, state, progress):
        return ActorPolicy(state.weights.actor, state.normaliser)

    def prepare(self, state, batch):
        values, valid = state.weights.critic(batch), batch.transitions.valid
        returns = lambda_returns(batch.transitions, values, self.gamma, self.td_lambda)
        advantages = returns - values[:-1]
        advantages /= jnp.sqrt(masked_mean(advantages**2, valid)) + 1e-8
        weights = jnp.exp(jnp.minimum(advantages / self.temperature, 3))
        return batch.current.replace(targets={"returns": returns, "weights": weights, "valid": valid}), None

    def objectives(self):
        return [Objective(self.critic_loss, "critic"), Objective(self.actor_loss, "actor")]

    def critic_loss(self, weights, target, batch):
        loss = value_loss(weights.critic(batch), batch.targets["returns"], batch.targets["valid"])
        return loss, {"critic_loss": loss}

    def actor_loss(self, weights, target, batch):
        log_probs = weights.actor(batch).log_prob(batch.actions)
        loss = -masked_mean(batch.targets["weights"] * log_probs, batch.acted)
        return loss, {"actor_loss": loss}
