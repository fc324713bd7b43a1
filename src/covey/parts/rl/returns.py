"""From steps to the quantities that values are regressed on."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core import TimeStep
from covey.core.parallel import max_over_devices

_ROOT_KNEE = 0.01  # below this, the signed root is linear


class Transitions(NamedTuple):
    """The rewards and masks of the transitions between consecutive steps. Entry t leads from step t to step t + 1.

    Attributes:
        valid: Whether there is a transition to learn from. It is false if step t is the last of an episode, or if the
            agent is not alive.
        rewards: The reward for the transition.
        continues: Whether to bootstrap from the value of the next step. It is false at a death or a termination, but
            true at a time limit.
    """

    valid: Bool[Array, "time ..."]
    rewards: Float[Array, "time ..."]
    continues: Bool[Array, "time ..."]


def agent_transitions(steps: TimeStep) -> Transitions:
    """Return each agent's own transitions in a sequence of steps.

    The transition in which an agent dies is valid, but it does not bootstrap from the next step.
    """
    valid = steps.alive[:-1] & ~steps.last[:-1, ..., None] & (steps.alive[1:] | steps.terminated[1:])
    return Transitions(valid, jnp.where(valid, steps.reward[1:], 0), ~steps.terminated[1:])


def team_transitions(steps: TimeStep, mean: bool = True) -> Transitions:
    """Return the transitions of the team as a whole, with no agent axis.

    The team's value is still bootstrapped after an agent dies, until the episode terminates. The reward is the mean
    over all of the team's agents, present or not, so that an episode's rewards add up to the mean of the agents'
    returns. If `mean` is false, it is their sum.
    """
    valid, rewards = ~steps.last[:-1], steps.reward[1:]
    # The barrier keeps XLA from multiplying by a rounded reciprocal.
    count = jax.lax.optimization_barrier(jnp.full(valid.shape, rewards.shape[-1] if mean else 1, jnp.float32))
    return Transitions(valid, jnp.where(valid, rewards.sum(-1) / count, 0), ~steps.terminal[1:])


def lambda_returns(
    transitions: Transitions,
    values: Float[Array, "time+1 ..."],
    gamma: float | Array,
    traces: float | Float[Array, "time ..."],
) -> Float[Array, "time ..."]:
    """Return the λ-returns, G_t = r_t + γ · continues_t · ((1 − λ) · V_{t+1} + λ · G_{t+1}).

    G − V is the generalised advantage estimate (GAE). On a row with no valid transition, such as the last step of an
    episode, G is equal to V. An episode that reaches a time limit therefore bootstraps from the value of its true final
    step, and the trace does not continue into the next episode.

    Args:
        transitions: The rewards r, and the masks `valid` and `continues`.
        values: The value V of each step. It has one more row than `transitions`.
        gamma: The discount γ.
        traces: The parameter λ, as one number or as an array with an entry for each transition.
    """

    def step_back(later: Array, row: tuple[Transitions, Array, Array, Array]) -> tuple[Array, Array]:
        (valid, reward, continues), value, next_value, trace = row
        future = jnp.where(continues, (1 - trace) * next_value + trace * later, 0)
        target = jnp.where(valid, reward + gamma * future, value)
        return target, target

    rows = (transitions, values[:-1], values[1:], jnp.broadcast_to(traces, values[1:].shape))
    return jax.lax.scan(step_back, values[-1], rows, reverse=True)[1]


def q_lambda_returns(
    transitions: Transitions,
    next_values: Float[Array, "time ..."],
    gamma: float | Array,
    traces: float | Float[Array, "time ..."],
) -> Float[Array, "time ..."]:
    """`lambda_returns` from the value of each next row, such as max Q⁻ (Peng and Williams 1996).

    A trace of 0 where the next action was not greedy makes it Watkins's Q(λ).
    """
    values = jnp.concatenate([jnp.zeros_like(next_values[:1]), next_values])
    return lambda_returns(transitions, values, gamma, traces)


def values_after_waiting(
    transitions: Transitions,
    next_values: Float[Array, "time ..."],
    waits: Bool[Array, "time ..."],
    gamma: float | Array,
) -> Float[Array, "time ..."]:
    """`next_values`, with that of a row on which an agent waits replaced by what follows: r + γ · V, up to its turn.

    An agent that waits unobserved has no value that could tell what its last action has brought about. Only where a
    sequence ends in a wait is that row's own value kept. `waits` is for the rows from which the transitions lead.
    """

    def step_back(later: Array, row: tuple[Transitions, Array, Array]) -> tuple[Array, Array]:
        following, value, is_waiting = row
        value = jnp.where(is_waiting & following.valid, one_step_returns(following, later, gamma), value)
        return value, value

    if len(next_values) == 1:
        return next_values
    rows = (jax.tree.map(lambda x: x[1:], transitions), next_values[:-1], waits[1:])
    return jnp.concatenate([jax.lax.scan(step_back, next_values[-1], rows, reverse=True)[1], next_values[-1:]])


def with_final_waits(
    transitions: Transitions, beyond: Callable[[Array], tuple[Transitions, Bool[Array, "..."]]], gamma: float | Array
) -> Transitions:
    """Where a sequence ends in a wait that lasts until a termination, its last transition takes in the rest of it.

    An agent that has left can be paid much later than any sequence reaches. `beyond(k)` gives the transition that
    leads from the k-th row after the sequence's last, counted from 0, and whether the agent waits on that row.
    """

    def look_further(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, is_waiting, has_ended, total = carry
        (valid, rewards, continues), waits = beyond(count)
        is_waiting &= waits & valid
        total += jnp.where(is_waiting, gamma ** (count + 1.0) * rewards, 0)
        return count + 1, is_waiting & continues, has_ended | (is_waiting & ~continues), total

    valid, rewards, continues = transitions
    start = jnp.zeros((), jnp.int32), valid[-1] & continues[-1], jnp.zeros_like(valid[-1]), rewards[-1]
    *_, has_ended, total = jax.lax.while_loop(lambda carry: carry[1].any(), look_further, start)
    rewards = rewards.at[-1].set(jnp.where(has_ended, total, rewards[-1]))
    return Transitions(valid, rewards, continues.at[-1].set(continues[-1] & ~has_ended))


def clip_final_values(
    values: Float[Array, "time+1 env agent"], valid: Bool[Array, "time env agent"], is_last: Bool[Array, "time+1 env"]
) -> Float[Array, "time+1 env agent"]:
    """`values`, with those on an episode's last step kept within the range of each agent's values on `valid` rows.

    A value at a time limit is bootstrapped from, but never trained. If a critic may extrapolate there, each guess
    raises the targets from which it makes the next, without bound. Within this range, the largest target is at most
    the largest reward plus γ times the largest trained value.
    """
    both_signs = jnp.stack([-values[:-1], values[:-1]])
    extremes = max_over_devices(both_signs.max((1, 2), keepdims=True, where=valid[None], initial=-jnp.inf))
    lowest, highest = -extremes[0], extremes[1]
    return jnp.where(is_last[..., None] & (lowest <= highest), values.clip(lowest, highest), values)


def one_step_returns(
    transitions: Transitions, next_values: Float[Array, "time ..."], gamma: float | Array
) -> Float[Array, "time ..."]:
    """y = r + γ · continues · V′."""
    return transitions.rewards + gamma * jnp.where(transitions.continues, next_values, 0)


def signed_root(values: Array) -> Array:
    """A transform of values that is finer near 0 (Pohlen et al. 2018)."""
    return jnp.sign(values) * (jnp.sqrt(jnp.abs(values) + _ROOT_KNEE**2) - _ROOT_KNEE)


def signed_square(roots: Array) -> Array:
    """The inverse of `signed_root`."""
    return roots * (jnp.abs(roots) + 2 * _ROOT_KNEE)
