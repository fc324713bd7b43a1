"""What makes one evaluation better than another: first the limits that it keeps, and then its metric."""

import math
from dataclasses import dataclass
from typing import Self

from covey.core import EnvSpec
from covey.core.measures import Limit, reported_name
from covey.errors import InputError, unknown
from covey.play.scores import Evaluation, Score
from covey.training.metric_choice import MetricChoice


@dataclass(frozen=True)
class Goal:
    metric: MetricChoice
    side: str
    limits: tuple[Limit, ...] = ()

    @classmethod
    def of(cls, metric: str, spec: EnvSpec, side: str, has_outcomes: bool) -> Self:
        """`has_outcomes` says whether evaluations count wins, as those of self-play do."""
        choice = MetricChoice.parse(metric)
        known = ["return", "length", *spec.metrics, *(("wins", "draws", "losses") if has_outcomes else ())]
        known += [f"return/{each.name}" for each in spec.sides if len(spec.sides) > 1]
        name = reported_name(choice.name.replace("/policy", "/learner"), known)
        if name not in known:
            raise unknown("metric", choice.name, known, "To report an entry of the infos, add --info KEY.")
        if not choice.sign:
            raise InputError(f"@best depends on the direction of {choice.name}. {choice.advice}")
        return cls(MetricChoice(name, choice.sign), side, spec.limits)

    def score(self, evaluation: Evaluation) -> Score:
        """The metric in each episode."""
        name = self.metric.name
        if name == "return" or name.startswith("return/"):
            return evaluation.teams[name.partition("/")[2] or self.side]
        return evaluation.metrics.get(name, evaluation.lengths)

    def merit(self, evaluation: Evaluation) -> float:
        """The metric's mean, turned so that higher is better."""
        mean = self.score(evaluation).mean
        return -math.inf if math.isnan(mean) else self.metric.sign * mean

    def excess(self, evaluation: Evaluation) -> float:
        """0 if every limit is kept."""
        return sum(limit.excess(evaluation.metrics[limit.name].mean) for limit in self.limits)
