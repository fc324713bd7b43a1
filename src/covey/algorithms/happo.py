"""Heterogeneous-agent PPO (Kuba et al. 2022): the agents' policies are improved one after another.

The critic, its loss and the advantages are MAPPO's.
"""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core import InputError, Metrics, RolloutShape, Team, fixed
from covey.parts import (
    PPO_PRESETS,
    TEAM_CRITIC_PRESETS,
    Actor,
    ActorAndCritic,
    ActorCritic,
    Batch,
    CentralCriticSettings,
    Epochs,
    Trainable,
    ValueCritic,
    distribution_of_agent,
    masked_mean,
    over_steps,
    ppo_defaults,
    probability_ratio,
    with_agent_from,
)


class HAPPO(CentralCriticSettings, ActorCritic):
    """PPO with a network for each agent. Agents are updated in turn, and each accounts for the updates before it."""

    name = "happo"
    presets = [*PPO_PRESETS, *TEAM_CRITIC_PRESETS]

    share_rewards: bool = True
    share_weights: bool = fixed(False)  # or a later agent would move the earlier ones
    agent_ids: bool = fixed(False)
    window: int = fixed(1)
    window_draws: int = fixed(1)

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, critic_key = jax.random.split(key)
        critic = ValueCritic(team, self, critic_key, self.critic_input())
        return ActorAndCritic(Actor(team, self, actor_key, self.initial_std), critic)

    def actor_loss(
        self, weights: ActorAndCritic, target: Any, batch: Batch, *, agent: Int[Array, ""] | None = None
    ) -> tuple[Array, Metrics]:
        """PPO's loss, in an agent's turn for it alone. M is never negative, so it can be a factor of the advantages."""
        policy = weights.actor(batch) if agent is None else distribution_of_agent(weights.actor, batch, agent)
        return self.policy_loss(policy, target, batch)

    def train_epochs(self, epochs: Epochs, trained: Trainable) -> tuple[Trainable, Metrics]:
        """Algorithm 3. In a random order, each agent takes all its steps on M·A, and then multiplies M by its own ρ."""
        critic_objective, actor_objective = self.objectives()
        targets, whole = epochs.sequences.targets, epochs.batch(slice(None))

        def take_turn(carry: tuple[Trainable, Array], agent: Array) -> tuple[tuple[Trainable, Array], Metrics]:
            merged, factor = carry
            is_agent = jax.nn.one_hot(jnp.full_like(factor, agent, jnp.int32), whole.team.size, dtype=bool)
            own = targets._replace(advantages=factor[..., None] * targets.advantages, valid=targets.valid & is_agent)
            objective = dataclasses.replace(actor_objective, loss=functools.partial(self.actor_loss, agent=agent))
            # Each starts from the same count of steps, and keeps only its own weights and its optimiser's moments.
            stepped, metrics = epochs.with_targets(own).run(trained, [objective])
            new, old = ((each.weights.actor, each.optimisers["actor"]) for each in (stepped, merged))
            actor, optimiser = with_agent_from(new, old, agent)
            merged = merged._replace(
                weights=merged.weights._replace(actor=actor), optimisers=merged.optimisers | {"actor": optimiser}
            )

            log_probs = distribution_of_agent(stepped.weights.actor, whole, agent).log_prob(whole.actions)
            acted = is_agent.swapaxes(0, 1) & whole.targets.valid & whole.steps.acting  # anyone else contributes 1
            return (merged, factor * probability_ratio(log_probs, whole.log_probs, acted).prod(-1).T), metrics

        order = jax.random.permutation(epochs.spare_key, whole.team.size)
        (trained, factor), by_agent = jax.lax.scan(take_turn, (trained, jnp.ones(targets.valid.shape[:2])), order)
        trained, metrics = epochs.run(trained, [critic_objective])
        spread = masked_mean(jnp.abs(factor - 1), targets.valid.any(-1))
        # A user's hook logs under the same names in the actors' steps and in the critic's.
        of_actors = {f"actor_{name}" if name in metrics else name: x for name, x in over_steps(by_agent).items()}
        return trained, of_actors | metrics | {"factor_spread": spread}

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return super().adapt_to_task(team, shape, steps, memory).with_defaults(**ppo_defaults(self, team, steps))

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        if self.network not in ("mlp", "sets", "attention"):
            raise InputError(
                f"{self.name} needs a separate network for each agent, and the weights of {self.network} serve them "
                "all. Use --algo.network mlp, sets or attention, or use mappo."
            )
