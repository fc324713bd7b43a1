"""From steps to the quantities that values are regressed on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core.steps import TimeStep


class Transitions(NamedTuple):
    """What happened between each row of a sequence of steps and the next."""

    valid: Bool[Array, "time ..."]
    rewards: Float[Array, "time ..."]
    continues: Bool[Array, "time ..."]  # false at a death or termination, but true at a time limit


def agent_transitions(steps: TimeStep) -> Transitions:
    """Each agent's own. The dying step is valid, and the agent's value stops there."""
    valid = steps.alive[:-1] & ~steps.last[:-1, ..., None] & (steps.alive[1:] | steps.terminated[1:])
    return Transitions(valid, jnp.where(valid, steps.reward[1:], 0), ~steps.terminated[1:])


def team_transitions(steps: TimeStep, mean: bool = True) -> Transitions:
    """The team's, whose value outlives its members. Its reward is the mean, or sum, over those who took part."""
    valid, present = ~steps.last[:-1], steps.alive[1:] | steps.terminated[1:]
    rewards = jnp.where(present, steps.reward[1:], 0).sum(-1) / (jnp.maximum(present.sum(-1), 1) if mean else 1)
    return Transitions(valid, jnp.where(valid, rewards, 0), ~steps.terminal[1:])


def lambda_returns(
    transitions: Transitions, values: Float[Array, "time+1 ..."], gamma: float, traces: float | Float[Array, "time ..."]
) -> Float[Array, "time ..."]:
    """G_t = r_t + γ · continues_t · ((1 − λ) · V_{t+1} + λ · G_{t+1}), so that G − V is the GAE.

    On a row with no valid transition, such as the last of an episode, G is V. So a time limit bootstraps from the
    true final value, and the trace is cut there.
    """

    def back(later: Array, row: tuple[Transitions, Array, Array, Array]) -> tuple[Array, Array]:
        (valid, reward, continues), value, next_value, trace = row
        future = jnp.where(continues, (1 - trace) * next_value + trace * later, 0)
        target = jnp.where(valid, reward + gamma * future, value)
        return target, target

    rows = (transitions, values[:-1], values[1:], jnp.broadcast_to(traces, values[1:].shape))
    return jax.lax.scan(back, values[-1], rows, reverse=True)[1]
