"""The score that a search improves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from covey.config.plan import Plan
from covey.errors import InputError
from covey.play.scores import names_by_player
from covey.storage.folder import RunFolder
from covey.studies.final_scores import final_value, learning_sides, plays_both_sides, read_final_score
from covey.studies.reports.results import curve_key
from covey.training.metric_choice import MetricChoice


@dataclass(frozen=True)
class Objective:
    """A merit is the score with its sign turned so that higher is better, which is what Optuna is told."""

    metric: MetricChoice
    side: str
    has_opponents: bool
    is_co_trained: bool  # then the evaluations in training, against its own opponents, say nothing of the score

    @classmethod
    def of(cls, plan: Plan, metric: str) -> Self:
        choice, spec = MetricChoice.parse(metric), plan.source.spec
        learning = learning_sides(spec, [team for team, _ in plan.assignment.learners])
        has_opponents = plan.source.profile.has_opponents
        is_co_trained = has_opponents and len(learning) > 1
        known = ["return", *spec.metrics]
        if plan.settings.self_play or (is_co_trained and plays_both_sides(spec, learning)):
            known = [*names_by_player(known, *(side.name for side in spec.sides)), "wins", "draws", "losses"]
        elif len(spec.sides) > 1:
            known += [f"return/{side.name}" for side in spec.sides]
        if choice.name not in known:
            raise InputError(f"This task reports no {choice.name!r}. Choose --metric from: {', '.join(known)}.")
        if not choice.sign:
            raise InputError(f"A search must know the direction of {choice.name}. {choice.advice}")
        return cls(choice, plan.assignment.scored_side, has_opponents, is_co_trained)

    @property
    def label(self) -> str:
        """What the search's journal calls it. A bare name there is maximised."""
        return self.metric.name if self.metric.sign > 0 else f"min:{self.metric.name}"

    def score(self, run: Path) -> float:
        return final_value(read_final_score(run) or {}, self.metric.name)

    def merit(self, run: Path) -> float:
        return self.metric.sign * self.score(run)

    def curve(self, run: Path) -> list[tuple[float, float]]:
        """The steps and the merit of each evaluation in training."""
        rows = RunFolder(run).read_metrics()
        key = curve_key(rows, self.metric.name, self.side)
        return [(row["steps"], self.metric.sign * row[key]) for row in rows if key in row]
