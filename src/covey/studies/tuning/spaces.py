"""What a search varies, from what a user writes to what a trial draws, and the score that it improves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from covey.config.plan import Plan
from covey.core import Algorithm
from covey.core.conversion import Option, convert
from covey.core.measures import reported_name
from covey.core.settings import plain_key
from covey.errors import InputError, unknown
from covey.play.assignment import learning_sides
from covey.play.scores import names_by_player
from covey.studies.final_scores import final_excess, final_value, plays_both_sides, read_final_score
from covey.studies.grids import flattened, show_setting, values_to_try
from covey.training.metric_choice import MetricChoice

_RATIO_FOR_LOG = 10
_FAR_BELOW = 1e30


class Dimension(NamedTuple):
    option: Option
    values: tuple[Any, ...]  # the two ends of a range, or the choices
    is_range: bool

    @classmethod
    def read(cls, name: str, option: Option, given: Any) -> "Dimension":
        given = values_to_try(name, given, option.type) if isinstance(given, list | tuple) else given
        given = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
        if isinstance(given, str) and ".." in given and option.type in (int, float):
            low, high = (convert(option, end) for end in given.split("..", 1))
            if low < high:
                return cls(option, (low, high), is_range=True)
        elif isinstance(given, list | tuple) and len(values := {convert(option, v): None for v in given}) > 1:
            return cls(option, tuple(values), is_range=False)
        raise InputError(
            f"To search {name}, give a range of numbers as LOW..HIGH, or two or more choices; not {given}."
        )

    def draw(self, trial: Any, name: str) -> Any:
        if not self.is_range:
            return convert(self.option, trial.suggest_categorical(name, list(map(show_setting, self.values))))
        (low, high), suggest = self.values, trial.suggest_int if self.option.type is int else trial.suggest_float
        value = suggest(name, low, high, log=low > 0 and high >= _RATIO_FOR_LOG * low)
        return value if self.option.type is int else min(max(float(f"{value:.3g}"), low), high)

    def __str__(self) -> str:
        return (".." if self.is_range else " ").join(map(show_setting, self.values))


def make_space(
    learners: Mapping[str, Algorithm[Any]], search: Mapping[str, Any] | None, fixed: Sequence[str]
) -> dict[str, Dimension]:
    """`learners` are by the prefix of their settings. The default space leaves out what is `fixed`."""
    options = {prefix + name: option for prefix, algo in learners.items() for name, option in algo.options().items()}
    if search:
        options |= {name: option for algo in learners.values() for name, option in algo.options().items()}
        wanted = {plain_key(key).removeprefix("algo."): value for key, value in flattened(search).items()}
        for name in wanted.keys() - options.keys():
            raise unknown("setting to search", name, options)
    else:
        wanted = {
            prefix + name: value
            for prefix, algo in learners.items()
            for name, value in algo.search_space.items()
            if name in algo.options() and not {name, prefix + name} & set(fixed)
        }
    if not wanted:
        raise InputError("There is nothing left to search. Name a setting, as in --search.lr 1e-4..1e-2.")
    return {name: Dimension.read(name, options[name], value) for name, value in wanted.items()}


class Objective(NamedTuple):
    metric: MetricChoice
    side: str
    has_opponents: bool
    is_co_trained: bool  # then the evaluations in training, against its own opponents, say nothing of the score
    limits: tuple[str, ...] = ()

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
        if reported_name(choice.name, known) not in [*known, "length"]:
            raise InputError(f"This task reports no {choice.name!r}. Choose --metric from: {', '.join(known)}.")
        if not choice.sign:
            raise InputError(f"A search must know the direction of {choice.name}. {choice.advice}")
        return cls(choice, plan.assignment.scored_side, has_opponents, is_co_trained, plan.settings.limit)

    def score(self, run: Path) -> float:
        return final_value(read_final_score(run) or {}, self.metric.name)

    def merit(self, run: Path) -> float:
        """What the search maximises. A trial that breaks a limit is worse than any that does not."""
        excess = final_excess(read_final_score(run) or {}, self.limits)
        return -_FAR_BELOW * (1 + min(excess, _FAR_BELOW)) if excess else self.metric.sign * self.score(run)
