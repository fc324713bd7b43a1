"""Shared experience actor-critic (Christianos et al. 2020)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray
from numpy.typing import NDArray

from covey.algorithms.ppo import IAC
from covey.core.algorithm import Metrics
from covey.core.arrays import Tree, concatenate, index, masked_mean
from covey.core.settings import setting
from covey.core.steps import Observation, RolloutShape
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.value_critic import ValueCritic
from covey.parts.learners.actor_critic import A2CDefaults, ActorCritic, Statistics, Targets, Weights
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.state import LearnerState
from covey.parts.networks.many_roles import PaddedObservations
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import approximate_kl, ppo_policy_loss, probability_ratio, shared_experience_loss, value_loss
from covey.parts.rl.normalisers import ValueNormaliser


@IAC.register  # so that `isinstance` holds; nothing is inherited
class SEAC(A2CDefaults, ActorCritic):
    """IAC in which each agent also learns from the experience of the others in its role."""

    name = "seac"

    borrow: float = setting(1.0, "λ, the weight of the other agents' experience.", low=0)
    largest_ratio: float = setting(
        1.0, "The importance weight at which others' experience is truncated; 0 for none.", low=0
    )

    def make_critic(self, team: Team, key: PRNGKeyArray) -> ValueCritic:
        return ValueCritic(team, self, key)

    def initial_statistics(self, weights: Weights, team: Team, shape: RolloutShape) -> Statistics:
        batch = (shape.envs * self._copies(team),)
        hidden = weights.actor.network.initial_hidden(batch), weights.critic.initial_hidden(batch)
        return Statistics(ValueNormaliser.start(team), hidden)

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, Statistics]:
        """On agent k's data, agent i's advantage is k's λ-return less i's value.

        The paper bootstraps that return from i's critic. Here it comes from k's, whose policy made the data.
        """
        (actor, critic), team, envs = state.weights, batch.team, batch.steps.first.shape[1]
        copies = self._copies(team)
        # Each network needs a hidden state of its own on each other agent's trajectory.
        actor_start, critic_start = state.statistics.hidden
        shared = _with_shared_experience(batch, copies).replace(critic_hidden=index(critic_start, None))
        current = shared.current.replace(critic_hidden=shared.critic_hidden)
        actor_hidden = actor.unroll(actor_start, current.steps, current.observations, current.previous_actions)[0]
        critic_hidden = critic.hidden_states(current)

        normalised_values = critic(shared)
        values = state.statistics.returns.restore(team, normalised_values)
        returns, transitions, normaliser = self.estimate_returns(batch, values[:, :envs], state.statistics.returns)
        returns = _rotated_copies(team, copies, returns)
        own, others = _own_and_others(team, copies, transitions.valid)
        advantages = self.estimate_advantages(
            team, returns, values[:-1], (own | others) & current.steps.acting, normaliser
        )

        statistics = Statistics(normaliser, index((actor_hidden, critic_hidden), -1))
        targets = Targets(normalised_values[:-1], returns, advantages, own, others)
        rows = current.replace(targets=targets, hidden=actor_hidden, critic_hidden=critic_hidden)
        return rows, statistics

    def actor_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, Metrics]:
        """The policy gradient on an agent's own data, plus λ times the importance-weighted one on others' (eq. 4)."""
        assert batch.log_probs is not None
        own, others = batch.targets.valid & batch.steps.acting, batch.targets.valid_for_others & batch.steps.acting
        distribution = weights.actor(batch)
        log_probs = distribution.log_prob(batch.actions)
        own_loss = ppo_policy_loss(log_probs, batch.log_probs, batch.targets.advantages, own, self.clip)
        behaviour = self._truncating(log_probs, batch.log_probs)
        others_loss = ppo_policy_loss(log_probs, behaviour, batch.targets.advantages, others, self.clip)
        loss = shared_experience_loss(own_loss, others_loss, own, others, self.borrow)
        entropy = masked_mean(distribution.entropy(), own)
        metrics: Metrics = {
            "actor_loss": loss,
            "entropy": entropy,
            "kl": approximate_kl(log_probs, batch.log_probs, own),
        }
        return loss - self.entropy_weight(batch.progress) * entropy, metrics

    def critic_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, LossMetrics]:
        """The error on an agent's own data, plus λ times the importance-weighted error on others' (eq. 5)."""
        assert batch.log_probs is not None
        targets, normaliser = batch.targets, batch.statistics.returns
        own, others = targets.valid, targets.valid_for_others
        values, returns = weights.critic(batch), normaliser.normalise(batch.team, targets.returns)
        log_probs = weights.actor(batch).log_prob(batch.actions)
        ratio = probability_ratio(log_probs, self._truncating(log_probs, batch.log_probs), batch.steps.acting)
        own_loss = value_loss(values, returns, own, targets.old_values, self.value_clip)
        others_loss = value_loss(values, returns, others, targets.old_values, self.value_clip, weights=ratio)
        loss = shared_experience_loss(own_loss, others_loss, own, others, self.borrow)
        return loss, {
            "critic_loss": loss,
            "value": masked_mean(self.in_reward_units(batch, values), own),
            "errors": ValueErrors(values, returns - values, own | others, jnp.where(own, 1, self.borrow * ratio)),
        }

    def _truncating(self, log_probs: Array, behaviour: Array) -> Array:
        """The behaviour's log-probabilities, raised so that no ratio exceeds `largest_ratio` (Espeholt et al. 2018)."""
        if not self.largest_ratio:
            return behaviour
        return jnp.maximum(behaviour, jax.lax.stop_gradient(log_probs) - math.log(self.largest_ratio))

    def _copies(self, team: Team) -> int:
        return max(len(role.agents) for role in team.roles) if self.borrow else 1

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        if self.share_weights:
            raise InputError("seac shares experience between separate networks. For shared weights, use snac.")
        if all(len(role.agents) == 1 for role in team.roles):
            raise InputError(
                "seac needs two or more agents with the same spaces and name prefix, to share experience between, "
                f"but {', '.join(team.agents)} have no such partner. Use iac or mappo."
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


def _rotated_copies(team: Team, copies: int, tree: Tree) -> Tree:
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
