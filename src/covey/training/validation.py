"""The evaluations within a run, which also choose between greedy and sampled play."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from covey.errors import EndlessEpisode
from covey.play.assignment import Policies, TeamAssignment
from covey.play.sampling import FEWEST_EPISODES_TO_CHOOSE, in_mode, is_sampling_better
from covey.play.scores import Evaluation, Score
from covey.training.goal import Goal

_WAIT_FOR_GREEDY, _SHORTEST_WAIT_FOR_GREEDY = 10, 20_000  # as a multiple of the longest sampled episode, and in steps


class Validation(NamedTuple):
    evaluation: Evaluation
    metrics: dict[str, float]
    samples: bool  # whether it chose sampled play
    steps: int  # that it played


def validation_stream(seed: int) -> str:
    """The episodes that every evaluation within a run plays."""
    return f"{seed} validation"


def as_validated(assignment: TeamAssignment, policies: Policies, both_ways: bool) -> Policies:
    """The policies in the form in which `validate` plays them."""
    return in_mode(assignment, policies, True) if both_ways else policies


def validate(
    play: Callable[..., Evaluation], assignment: TeamAssignment, policies: Policies, both_ways: bool, goal: Goal
) -> Validation:
    """`play` evaluates the policies that it is given. `both_ways` is whether to compare greedy and sampled play."""
    if not both_ways:
        evaluation = play(policies)
        return Validation(evaluation, evaluation.to_metrics(), False, _steps(evaluation))
    side, sampled = assignment.scored_side, play(in_mode(assignment, policies, True))
    metrics, samples, steps = {"eval/sampled_return": sampled.teams[side].mean}, True, _steps(sampled)
    # Greedy agents can be stuck for ever where sampling ones are not.
    longest = max(_SHORTEST_WAIT_FOR_GREEDY, _WAIT_FOR_GREEDY * int(sampled.lengths.values.max()))
    with contextlib.suppress(EndlessEpisode):
        greedy = play(in_mode(assignment, policies, False), longest=longest)
        metrics = {"eval/greedy_return": greedy.teams[side].mean, **metrics}
        samples, steps = _prefers_sampling(goal, greedy, sampled), steps + _steps(greedy)
    evaluation = dataclasses.replace(sampled, sampled=True) if samples else greedy
    return Validation(evaluation, evaluation.to_metrics() | metrics, samples, steps)


def _prefers_sampling(goal: Goal, greedy: Evaluation, sampled: Evaluation) -> bool:
    if goal.excess(greedy) != goal.excess(sampled):
        return goal.excess(sampled) < goal.excess(greedy)
    scores = [Score(goal.metric.sign * goal.score(each).values) for each in (greedy, sampled)]
    if min(len(score.values) for score in scores) < FEWEST_EPISODES_TO_CHOOSE:  # too few for a standard error
        return goal.merit(sampled) > goal.merit(greedy)
    return is_sampling_better(*scores)


def _steps(evaluation: Evaluation) -> int:
    return int(evaluation.lengths.values.sum())
