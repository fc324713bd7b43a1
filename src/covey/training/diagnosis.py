"""Errors and warnings about an iteration's numbers, which name the cause."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.core.errors import RunError, warn_once
from covey.training.iteration import Stats

_TOO_LARGE = 1e16  # the sum of a rollout's squares is then near the largest 32-bit float
_OFFSET_OVER_RANGE = 30  # a constant in the rewards that is this many times their range hides their differences


def require_finite(stats: Stats, agents: Sequence[str], steps: int) -> None:
    """Raise if something was not finite in a stack of iterations. The environment is suspected first."""
    require_finite_outputs(stats.magnitudes, agents, f"By step {steps:,}")
    too_large = _too_large(stats, agents)
    # A loss is named before the metrics that follow from it.
    for source in sorted(stats.faults, key=lambda source: ("loss (" not in source, source)):
        if stats.faults[source].any():
            advice = too_large or "Try a lower --algo.lr, with gradient clipping on."
            raise RunError(f"By step {steps:,}, {source} was not finite (NaN or infinite). {advice}")


def require_finite_outputs(magnitudes: Mapping[str, Any], agents: Sequence[str], when: str) -> None:
    """`magnitudes` are a stack of those in `Stats`."""
    for source, sizes in sorted(magnitudes.items()):
        if np.isinf(sizes).any():
            whose = _whose(np.isinf(sizes), agents)
            raise RunError(
                f"{when}, the environment's {source}{whose} was not finite (NaN or infinite). Fix the environment."
            )


def require_agreement(stats: Stats) -> None:
    for team, flags in (stats.has_diverged or {}).items():
        if flags.any():
            raise RunError(
                f"The devices' copies of team {team!r} have come apart, because its method keeps a number that it "
                "works out from one device's data. Keep running statistics in Moments or a ValueNormaliser, which "
                "pool all devices, or leave out --devices."
            )


def warn_of_scales(stats: Stats, agents: Sequence[str], is_first: bool) -> None:
    """Rewards are judged on a run's first rollout alone, because a good policy may rightly earn the same each time."""
    if too_large := _too_large(stats, agents):
        warn_once(too_large)
    if not is_first:
        return
    for agent, low, high in zip(agents, *stats.reward_range[0].astype(float), strict=True):
        if low < high and min(abs(low), abs(high)) >= _OFFSET_OVER_RANGE * (high - low):
            warn_once(
                f"The rewards of {agent!r} all lie between {low:.6g} and {high:.6g}. Such a large constant hides the "
                "differences that actions make, and little may be learned. Subtract that offset in the environment, "
                "unless it is there to make long or short episodes pay."
            )
            return


def _too_large(stats: Stats, agents: Sequence[str]) -> str:
    for source, sizes in sorted(stats.magnitudes.items()):
        if (sizes > _TOO_LARGE).any():
            return (
                f"The environment's {source}{_whose(sizes > _TOO_LARGE, agents)} has values above {_TOO_LARGE:g}, "
                "which are too large for 32-bit arithmetic. Scale them down, or clip them, in the environment."
            )
    return ""


def _whose(flags: Any, agents: Sequence[str]) -> str:
    """`flags` are by iteration and, unless they concern the global state, by agent."""
    if flags.ndim == 1:
        return ""
    named = [repr(agent) for agent, flagged in zip(agents, flags.any(0), strict=True) if flagged]
    return f" for {', '.join(named[:5])}"
