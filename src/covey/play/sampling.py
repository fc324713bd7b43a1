"""The choice between greedy and sampled play, which a run makes at each evaluation unless it was told which to use."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Array, Bool

from covey.core import Action, Mode, TimeStep, select
from covey.core.settings import was_chosen
from covey.play.assignment import AssignedTeam, Policies, TeamAssignment, learning_sides
from covey.play.players import PolicyWrapper
from covey.play.scores import Evaluation, Score

FEWEST_EPISODES_TO_CHOOSE = 4  # with fewer, luck often gives equal returns, which look like no error at all


class GreedyOrSampled(PolicyWrapper):
    """A policy whose mode is an array, so that one compiled evaluation serves for both modes."""

    samples: Bool[Array, ""]

    def act(self, memory: Any, step: TimeStep, noise: Any, mode: Mode) -> tuple[Any, Action, None]:
        sampled = self.policy.act(memory, step, noise, "sample")[:2]
        greedy = self.policy.act(memory, step, noise, "greedy")[:2]
        memory, action = select(self.samples, sampled, greedy)
        return memory, action, None


def chooses_sampling(assignment: TeamAssignment) -> bool:
    """Whether the run is to make the choice. If several sides learn, no one score could say which mode is better."""
    sides = learning_sides(assignment.env, (team for team, _ in assignment.learners))
    was_told = any(algorithm.sample or was_chosen(algorithm, "sample") for _, algorithm in assignment.learners)
    return len(sides) == 1 and not was_told


def in_mode(assignment: TeamAssignment, policies: Policies, samples: bool) -> Policies:
    """The policies, with those of the learners set to sample or to act greedily."""
    flag: Any = np.bool_(samples)
    return {**policies, **{team.name: GreedyOrSampled(policies[team.name], flag) for team, _ in assignment.learners}}


def with_sampling(assignment: TeamAssignment) -> TeamAssignment:
    """The assignment as it would be with `--algo.sample`."""
    members = [
        AssignedTeam(team, algorithm.replace(sample=True) if algorithm.learns else algorithm)
        for team, algorithm in assignment.members
    ]
    return dataclasses.replace(assignment, members=tuple(members))


def is_sampling_better(greedy: Score, sampled: Score) -> bool:
    """Greedy play can be repeated, so it is kept unless sampling wins by more than the standard error of the gap."""
    variances = [score.values.var(ddof=1) / len(score.values) for score in (greedy, sampled)]
    return sampled.mean - greedy.mean > math.sqrt(sum(variances))


def describe_choice(evaluation: Evaluation) -> str:
    if evaluation.sampled:
        return "The policy samples its actions, since that scored better than greedy play."
    if evaluation.episodes < FEWEST_EPISODES_TO_CHOOSE:
        return "The policy acts greedily, since the evaluation had too few episodes to show that sampling is better."
    return "The policy acts greedily, since sampled play did not score clearly better."
