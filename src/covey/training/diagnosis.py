"""Errors and warnings about an iteration's numbers, which name the cause."""

from collections.abc import Sequence

from covey.errors import RunError, warn_once
from covey.parts.learners.gradient_step import EXTRA_LOSS
from covey.play.magnitudes import require_finite_outputs, whose
from covey.training.statistics import Stats

_TOO_LARGE = 1e16  # the sum of a rollout's squares is then near the largest 32-bit float


def check_stats(stats: Stats, agents: Sequence[str], steps: int) -> None:
    """Raise `RunError` if a stack of iterations has gone wrong. The environment is suspected first."""
    require_finite_outputs(stats.magnitudes, agents, f"By step {steps:,}")
    too_large = _too_large(stats, agents)
    for source, flags in sorted(stats.faults.items()):
        if EXTRA_LOSS in source and flags.any():
            advice = too_large or "Check it for a logarithm, a root or a division at 0, even in entries that it masks."
            raise RunError(
                f"By step {steps:,}, {source[source.index(EXTRA_LOSS) :]} or its gradient was not finite (NaN or "
                f"infinite). {advice}"
            )
    # A loss is named before the metrics that follow from it.
    for source in sorted(stats.faults, key=lambda source: ("loss (" not in source, source)):
        if stats.faults[source].any():
            advice = too_large or "Try a lower --algo.lr, with gradient clipping on."
            raise RunError(f"By step {steps:,}, {source} was not finite (NaN or infinite). {advice}")
    for team, flags in (stats.has_diverged or {}).items():
        if flags.any():
            raise RunError(
                f"The devices' copies of team {team!r} have come apart, because its method keeps a number that it "
                "works out from one device's data. Keep running statistics in Moments or a ValueNormaliser, which "
                "pool all devices, or leave out --devices."
            )
    if too_large:
        warn_once(too_large)


def _too_large(stats: Stats, agents: Sequence[str]) -> str:
    for source, sizes in sorted(stats.magnitudes.items()):
        if (sizes > _TOO_LARGE).any():
            return (
                f"The environment's {source}{whose(sizes > _TOO_LARGE, agents)} has values above {_TOO_LARGE:g}, "
                "which are too large for 32-bit arithmetic. Scale them down, or clip them, in the environment."
            )
    return ""
