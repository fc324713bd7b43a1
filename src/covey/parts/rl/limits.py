"""Holding measures within limits, with Lagrange multipliers that a PI controller sets (Stooke et al. 2020)."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core import EnvSpec, Metrics, Progress, TimeStep
from covey.core.arrays import with_leading_axes
from covey.core.env import is_rewarded
from covey.core.measures import reported_name, split_measure
from covey.core.parallel import sum_over_devices
from covey.parts.rl.normalisers import Moments

_PROPORTIONAL, _INTEGRAL = 1.0, 20.0  # gains; the second is for a whole run
_LONGEST_WAIT = 0.02  # the largest share of a run for which one error is integrated
_MARGIN = 0.02  # the aim lies this share of the error's scale inside the limit
_SPREADS = 8
_EPISODES_AVERAGED = 8
_LARGEST_LOG = 7.0


def with_step_costs(env: EnvSpec, steps: TimeStep) -> TimeStep:
    """Add a cost for each limit, which is how much its measure rose on the step. All agents bear it alike.

    For a mean over steps, it is how far the step's value lay above the bound, so that the episode's length is free.
    """
    costs = dict(steps.costs)
    for number, limit in enumerate(env.limits):
        total = jnp.nan_to_num(steps.metrics[reported_name(limit.running_total, env.metrics)])
        rise = jnp.diff(total, axis=0, prepend=total[:1]) - (
            limit.bound if split_measure(limit.name)[1] == "mean" else 0
        )
        costs[_cost_name(number)] = jnp.where(is_rewarded(steps), rise[..., None], 0)
    return steps._replace(costs=costs)


class Multipliers(NamedTuple):
    """The state of the controllers, one for each limit.

    The error is how far recent episodes lie above the limit, as a share of it, or of a few times their spread
    around it if that is less.
    A multiplier is in units in which rewards and costs vary alike. So no gain depends on a task's units.
    """

    integral: Float[Array, " limit"]
    error: Float[Array, " limit"]
    updated_at: Float[Array, " limit"]  # as a share of the run
    episodes: tuple[Moments, ...]  # of each measure less its bound
    steps: Moments  # of the reward, and then of each cost

    @classmethod
    def start(cls, count: int) -> Self:
        episodes = tuple(Moments.start(1) for _ in range(count))
        return cls(jnp.zeros(count), jnp.zeros(count), jnp.zeros(count), episodes, Moments.start(1 + count))

    def update(self, env: EnvSpec, steps: TimeStep, progress: Progress) -> "Multipliers":
        """`steps` are those of a rollout, with its step costs."""
        by_limit = []
        for i, limit in enumerate(env.limits):
            excess = steps.metrics[limit.name][1:] - limit.bound
            ended = steps.last[1:] & jnp.isfinite(excess)
            total, count = sum_over_devices(jnp.stack([jnp.where(ended, excess, 0).sum(), ended.sum(dtype=float)]))
            episodes = self.episodes[i].update(excess[..., None], ended)
            spread = jnp.sqrt(episodes.variance + episodes.mean**2)[0]
            scale = (jnp.minimum(_SPREADS * spread, abs(limit.bound)) if limit.bound else spread) + 1e-12
            latest = (total / jnp.maximum(count, 1) / scale + _MARGIN * bool(limit.bound)).clip(-1, 1)
            error = self.error[i] + (latest - self.error[i]) * jnp.minimum(count / _EPISODES_AVERAGED, 1)
            waited = jnp.where(count > 0, progress.fraction - self.updated_at[i], 0)
            integral = self.integral[i] + _INTEGRAL * error * jnp.minimum(waited, _LONGEST_WAIT)
            by_limit.append((integral.clip(0, _LARGEST_LOG), error, self.updated_at[i] + waited, episodes))
        *arrays, moments = zip(*by_limit, strict=True)
        values = jnp.concatenate([steps.reward[1:, ..., None], self._costs(steps)[1:]], -1)
        is_paid = is_rewarded(steps)[1:]
        integrals, errors, times = map(jnp.stack, arrays)
        return Multipliers(integrals, errors, times, moments, self.steps.update(values, is_paid))

    def penalised(self, steps: TimeStep) -> TimeStep:
        """With the rewards (r − Σ λ·c) / (1 + Σ λ), whose size stays about the same however large λ gets."""
        costs = self._costs(steps)
        penalty = (costs * with_leading_axes(self._weights * self._rates, costs)).sum(-1)
        return steps._replace(reward=(steps.reward - penalty) / (1 + self._weights.sum()))

    def metrics(self, env: EnvSpec) -> Metrics:
        """Each multiplier, as the reward that a unit of its measure costs."""
        prices = self._weights * self._rates
        return {f"multiplier/{limit.name}": prices[i] for i, limit in enumerate(env.limits)}

    @property
    def _weights(self) -> Float[Array, " limit"]:
        """They grow exponentially, so that a run can reach any size."""
        return jnp.expm1((self.integral + _PROPORTIONAL * self.error).clip(0))

    @property
    def _rates(self) -> Float[Array, " limit"]:
        """The rewards' spread over each cost's. What never varies is measured by its size."""
        spread, size = jnp.sqrt(self.steps.variance), jnp.abs(self.steps.mean)
        scales = jnp.where(spread > 1e-3 * size, spread, jnp.where(size > 0, size, 1))
        return scales[0] / scales[1:]

    def _costs(self, steps: TimeStep) -> Float[Array, "... agent limit"]:
        return jnp.stack([steps.costs[_cost_name(number)] for number in range(len(self.error))], -1)


def _cost_name(number: int) -> str:
    return f"limit {number}"
