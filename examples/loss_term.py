"""Two variants of MAPPO: one with a further loss term, and one that learns from other rewards.

covey train examples/loss_term.py:UniformKL spread --algo.uniform-coef 0.1
covey train examples/loss_term.py:Prosocial tag --algo.sharing 0.5
"""

import jax.numpy as jnp

import covey
from covey.core import setting
from covey.parts import masked_mean


class UniformKL(covey.MAPPO):
    """MAPPO with a penalty on KL(uniform ‖ π), which keeps every legal action in play."""

    name = "mappo-uniform-kl"

    uniform_coef: float = setting(0.01, "The weight of the penalty.", low=0)

    def extra_losses(self, weights, target, batch):
        log_probs = weights.actor(batch).log_probs  # [time, sequence, agent, head, choice]
        legal = batch.team.legal(batch.steps)
        count = legal.sum(-1)
        kl = -jnp.log(count) - jnp.where(legal, log_probs, 0).sum(-1) / count
        return {"uniform_kl_loss": self.uniform_coef * masked_mean(kl.sum(-1), batch.acted)}


class Prosocial(covey.MAPPO):
    """MAPPO in which each agent also cares about the mean reward (Peysakhovich and Lerer 2018)."""

    name = "mappo-prosocial"

    sharing: float = setting(0.5, "The share of an agent's reward that is the mean over all agents.", low=0, high=1)

    def training_rewards(self, rollout, progress):
        rewards = rollout.steps.reward  # [time, env, agent]
        return (1 - self.sharing) * rewards + self.sharing * rewards.mean(-1, keepdims=True)
