"""Advantage actor-critic for teams: IAC, SNAC, and shared experience actor-critic (Christianos et al. 2020)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpy.typing import NDArray

from covey.core import (
    InputError,
    Metrics,
    Observation,
    Preset,
    RolloutShape,
    Team,
    concatenate,
    fixed,
    index,
    setting,
    sum_over_devices,
)
from covey.parts import (
    A2C_PRESETS,
    CROWD_ACTOR_CRITIC_PRESETS,
    A2CDefaults,
    Actor,
    ActorAndCritic,
    ActorCritic,
    Advantages,
    Batch,
    LearnerState,
    LossMetrics,
    PaddedObservations,
    ReturnStatistics,
    ValueCritic,
    ValueErrors,
    ValueNormaliser,
    masked_mean,
    ppo_policy_loss,
    probability_ratio,
    value_loss,
)


class IAC(A2CDefaults, ActorCritic):
    """Independent advantage actor-critic: each agent has its own network, and takes one gradient step per rollout."""

    name = "iac"
    presets = A2C_PRESETS

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, critic_key = jax.random.split(key)
        return ActorAndCritic(Actor(team, self, actor_key, self.initial_std), ValueCritic(team, self, critic_key))

    def actor_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """−A·log π − c·H(π). With one step a rollout and no clip, PPO's loss has this gradient."""
        return self.policy_loss(weights.actor(batch), target, batch)


class SNAC(IAC):
    """Shared-network actor-critic: IAC in which the agents of a role share one network."""

    name = "snac"
    presets = [Preset("spread", lr=5e-3, entropy_coef=0.01), *CROWD_ACTOR_CRITIC_PRESETS]

    share_weights: bool = True


def shared_experience_loss(
    own_loss: Float[Array, ""],
    others_loss: Float[Array, ""],
    own: Bool[Array, "*batch"],
    others: Bool[Array, "*batch"],
    weight: float,
) -> Float[Array, ""]:
    """SEAC's total (eqs. 4 and 5): the loss on own data + λ · Σ_k the loss on agent k's data.

    The two losses are means over `own` and `others`. The second becomes a sum over agents by the ratio of the counts.
    """
    return own_loss + weight * others_loss * sum_over_devices(others.sum()) / jnp.maximum(
        sum_over_devices(own.sum()), 1
    )


class SEAC(IAC):
    """IAC in which each agent also learns from the experience of the others in its role."""

    name = "seac"
    # Its policy loss is a sum over three agents' data, and the entropy is of one's own.
    presets = [Preset("spread", lr=5e-3, entropy_coef=0.04)]

    share_weights: bool = fixed(False)
    agent_ids: bool = fixed(False)
    borrow: float = setting(1.0, "SEAC's λ, the weight of the other agents' experience.", low=0)
    largest_ratio: float = setting(
        1.0, "The importance clip: the weight at which others' experience is truncated; 0 for none.", low=0
    )

    def initial_statistics(self, weights: ActorAndCritic, team: Team, shape: RolloutShape) -> ReturnStatistics:
        batch = (shape.envs * self.copies(team),)
        hidden = weights.actor.network.initial_hidden(batch), weights.critic.initial_hidden(batch)
        return ReturnStatistics(ValueNormaliser.start(team), hidden)

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, ReturnStatistics]:
        """On agent k's data, agent i's advantage is k's λ-return less i's value.

        The paper bootstraps that return from i's critic. Here it comes from k's, whose policy made the data.
        """
        (actor, critic), team, envs = state.weights, batch.team, batch.steps.first.shape[1]
        copies = self.copies(team)
        # Each network needs a hidden state of its own on each other agent's trajectory.
        actor_start, critic_start = state.statistics.hidden
        shared = _with_shared_experience(batch, copies).replace(critic_hidden=index(critic_start, None))
        current = shared.current.replace(critic_hidden=shared.critic_hidden)
        actor_hidden = actor.unroll(actor_start, current.steps, current.observations, current.previous_actions)[0]
        critic_hidden = critic.hidden_states(current)

        normalised_values = critic(shared)
        values = state.statistics.returns.restore(team, normalised_values)
        returns, normaliser = self.estimate_returns(batch, values[:, :envs])
        returns = _rotated_copies(team, copies, returns)
        own, others = _own_and_others(team, copies, batch.transitions.valid)
        advantages = self.estimate_advantages(
            batch, returns, values[:-1], (own | others) & current.steps.acting, normaliser
        )

        statistics = ReturnStatistics(normaliser, index((actor_hidden, critic_hidden), -1))
        targets = Advantages(normalised_values[:-1], returns, advantages, own, others)
        rows = current.replace(targets=targets, hidden=actor_hidden, critic_hidden=critic_hidden)
        return rows, statistics

    def actor_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """The policy gradient on an agent's own data, plus λ times the importance-weighted one on others' (eq. 4)."""
        own, others = batch.targets.valid & batch.steps.acting, batch.targets.valid_for_others & batch.steps.acting
        distribution = weights.actor(batch)
        log_probs = distribution.log_prob(batch.actions)
        own_loss = ppo_policy_loss(log_probs, batch.log_probs, batch.targets.advantages, own, self.clip)
        behaviour = self.truncating(log_probs, batch.log_probs)
        others_loss = ppo_policy_loss(log_probs, behaviour, batch.targets.advantages, others, self.clip)
        loss = shared_experience_loss(own_loss, others_loss, own, others, self.borrow)
        return self.regularised(loss, distribution, target, batch)

    def critic_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """The error on an agent's own data, plus λ times the importance-weighted error on others' (eq. 5)."""
        targets, normaliser = batch.targets, batch.statistics.returns
        own, others = targets.valid, targets.valid_for_others
        values, returns = weights.critic(batch), normaliser.normalise(batch.team, targets.returns)
        log_probs = weights.actor(batch).log_prob(batch.actions)
        ratio = probability_ratio(log_probs, self.truncating(log_probs, batch.log_probs), batch.steps.acting)
        own_loss = value_loss(values, returns, own, targets.old_values, self.value_clip)
        others_loss = value_loss(values, returns, others, targets.old_values, self.value_clip, weights=ratio)
        loss = shared_experience_loss(own_loss, others_loss, own, others, self.borrow)
        return loss, {
            "critic_loss": loss,
            "value": masked_mean(self.in_reward_units(batch, values), own),
            "errors": ValueErrors(values, returns - values, own | others, jnp.where(own, 1, self.borrow * ratio)),
        }

    def truncating(self, log_probs: Array, behaviour: Array) -> Array:
        """The behaviour's log-probabilities, raised so that no ratio exceeds `largest_ratio` (Espeholt et al. 2018)."""
        if not self.largest_ratio:
            return behaviour
        return jnp.maximum(behaviour, jax.lax.stop_gradient(log_probs) - math.log(self.largest_ratio))

    def copies(self, team: Team) -> int:
        """The number of agents' trajectories that each agent learns from, its own among them."""
        return max(len(role.agents) for role in team.roles) if self.borrow else 1

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        if all(len(role.agents) == 1 for role in team.roles):
            raise InputError(
                f"{self.name} needs two or more agents with the same spaces and name prefix, to share experience "
                f"between, but {', '.join(team.agents)} have no such partner. Use iac or mappo."
            )


def _with_shared_experience(batch: Batch, copies: int) -> Batch:
    """Show each agent the trajectories of the others in its role, as further environments.

    In copy s, the slot of a role's agent i holds the data of its agent i + s. Copy 0 is the rollout itself.
    """
    team, steps = batch.team, batch.steps
    by_agent = {name: getattr(steps, name) for name in ("mask", "reward", "alive", "acting", "terminated")}
    by_agent, links = _rotated_copies(team, copies, (by_agent, steps.links))
    recorded = (batch.actions, batch.log_probs, batch.previous_actions)
    actions, log_probs, previous_actions = _rotated_copies(team, copies, recorded)
    if links.neighbours is not None:  # they name slots, and the agents have moved to others
        new_slots = [jnp.append(np.argsort(_sources(team, shift)), -1) for shift in range(copies)]
        parts = jnp.split(links.neighbours, copies, 1)
        links = links._replace(
            neighbours=jnp.concatenate([slots[part] for slots, part in zip(new_slots, parts, strict=True)], 1)
        )
    raw, normalised = (_rotated_observations(team, copies, each) for each in (steps.observations, batch.observations))
    steps = concatenate([steps] * copies, 1)._replace(observations=raw, links=links, **by_agent)
    return batch.replace(
        steps=steps, observations=normalised, actions=actions, log_probs=log_probs, previous_actions=previous_actions
    )


def _own_and_others(team: Team, copies: int, valid: Bool[Array, "time env agent"]) -> tuple[Array, Array]:
    """In those copies, which entries are valid and the agent's own, and which are valid and another agent's."""
    copy = np.arange(copies).repeat(valid.shape[1])[None, :, None]
    role_sizes = np.array([len(role.agents) for role in team.roles for _ in role.agents])
    valid = _rotated_copies(team, copies, valid)
    return valid & (copy == 0), valid & ((copy > 0) & (copy < role_sizes))


def _rotated_copies(team: Team, copies: int, tree: Any) -> Any:
    """Append copies along the environment axis of [time, env, agent, ...], with each role's agents rotated."""
    rotated = [index(tree, (slice(None), slice(None), _sources(team, shift))) for shift in range(1, copies)]
    return concatenate([tree, *rotated], 1)


def _rotated_observations(team: Team, copies: int, observations: tuple[Observation, ...]) -> Any:
    if isinstance(observations, PaddedObservations):
        return _rotated_copies(team, copies, observations)
    rotated = [jax.tree.map(lambda x, s=shift: jnp.roll(x, -s, 2), observations) for shift in range(1, copies)]
    return concatenate([observations, *rotated], 1)


def _sources(team: Team, shift: int) -> NDArray[np.int_]:
    """For each slot, the agent whose data it holds in this copy."""
    return np.concatenate([np.roll(np.arange(place.start, place.stop), -shift) for place in team.slices])
