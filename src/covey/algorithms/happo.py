"""Heterogeneous-agent PPO (Kuba et al. 2022): the agents' policies are improved one after another."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from covey.algorithms.ppo import CentralCritic, ppo_actor_loss
from covey.core.algorithm import Metrics
from covey.core.arrays import masked_mean
from covey.core.settings import fixed
from covey.core.steps import RolloutShape
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.separate_actors import distribution_of_agent, with_agent_from
from covey.parts.learners.actor_critic import Weights
from covey.parts.learners.learner import Trainable
from covey.parts.learners.on_policy import Epochs, over_steps
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import probability_ratio


def update_in_turn(method: "HAPPO", epochs: Epochs, trained: Trainable) -> tuple[Trainable, Metrics]:
    """Algorithm 3. In a random order, each agent takes all of its steps on M·A, and then multiplies M by its own ρ."""
    critic_objective, actor_objective = method.objectives()
    targets, whole = epochs.sequences.targets, epochs.batch(slice(None))

    def take_turn(carry: tuple[Trainable, Array], agent: Array) -> tuple[tuple[Trainable, Array], Metrics]:
        merged, factor = carry
        is_agent = jax.nn.one_hot(jnp.full_like(factor, agent, jnp.int32), whole.team.size, dtype=bool)
        own_targets = targets._replace(
            advantages=factor[..., None] * targets.advantages, valid=targets.valid & is_agent
        )
        objective = dataclasses.replace(actor_objective, loss=functools.partial(method.actor_loss, agent=agent))
        # Every agent starts from the same count of steps, and keeps only its own weights and its optimiser's moments.
        stepped, metrics = epochs.with_targets(own_targets).run(trained, [objective])
        actor = stepped.weights.actor
        own = (actor, stepped.optimisers["actor"])
        actor, optimiser = with_agent_from(own, (merged.weights.actor, merged.optimisers["actor"]), agent)
        merged = merged._replace(
            weights=merged.weights._replace(actor=actor), optimisers=merged.optimisers | {"actor": optimiser}
        )

        log_probs = distribution_of_agent(actor, whole, agent).log_prob(whole.actions)
        assert whole.log_probs is not None
        acted = is_agent.swapaxes(0, 1) & whole.targets.valid & whole.steps.acting  # anyone else contributes 1
        return (merged, factor * probability_ratio(log_probs, whole.log_probs, acted).prod(-1).T), metrics

    order = jax.random.permutation(epochs.spare_key, whole.team.size)
    (trained, factor), by_agent = jax.lax.scan(take_turn, (trained, jnp.ones(targets.valid.shape[:2])), order)
    trained, metrics = epochs.run(trained, [critic_objective])
    spread = masked_mean(jnp.abs(factor - 1), targets.valid.any(-1))
    # A user's hook logs under the same names in the actors' steps and in the critic's.
    of_actors = {f"actor_{name}" if name in metrics else name: value for name, value in over_steps(by_agent).items()}
    return trained, of_actors | metrics | {"factor_spread": spread}


class HAPPO(CentralCritic):
    """PPO with a network for each agent. Agents are updated in turn, and each accounts for the updates before it."""

    name = "happo"
    _update_scheme = staticmethod(update_in_turn)

    share_rewards: bool = True
    share_weights: bool = fixed(False)  # or a later agent would move the earlier ones
    agent_ids: bool = fixed(False)
    window: int = fixed(1)
    window_draws: int = fixed(1)

    def actor_loss(
        self, weights: Weights, target: None, batch: Batch, *, agent: Int[Array, ""] | int = 0
    ) -> tuple[Array, Metrics]:
        """PPO's loss for one agent. M is never negative, so it can be a factor of the batch's advantages."""
        return ppo_actor_loss(self, lambda batch: distribution_of_agent(weights.actor, batch, agent), batch)

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        super().check_task(team, shape)
        if self.network not in ("mlp", "attention"):
            raise InputError(
                f"happo needs a separate network for each agent, and the weights of {self.network} serve them all. "
                "Use --algo.network mlp or attention, or use mappo."
            )
