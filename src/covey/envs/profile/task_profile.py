"""The profile of a task, and how evidence from play revises it."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from covey.core import EnvSpec, Side
from covey.core.conversion import Limits, Option, convert
from covey.core.settings import plain_key
from covey.envs.profile.evidence import Evidence
from covey.envs.profile.sides import opposed_sides
from covey.errors import InputError, show_agents, unknown

USUAL_DISCOUNT = 0.99
# The entries that `--assume` sets. The others have flags of their own, or are part of the environment's API.
ASSUMABLE = ("shared_reward", "paid_after_leaving", "hidden_information", "repeatable", "reseeded", "one_per_process")
FROM_PLAY = ("sides", "discount", "shared_reward", "paid_after_leaving")  # the entries that training goes on checking

_FINAL_PAYMENT = 10.0  # the squared change of the reward on last steps, as a multiple of that on the others
# The share of a final payment that the usual discount must leave, if episodes have a fixed length and if they do not.
# In the second case, the discount is also what makes agents hurry.
_LEAST_LEFT_IF_FIXED, _LEAST_LEFT_OTHERWISE = 0.9, 0.5
_LEFT_WHEN_RAISED = 0.95
_LONGEST_UNDISCOUNTED, _SLIGHT_DISCOUNT = 500, 0.999  # for episodes that agents can see coming to an end
_SMALL_OWN_PART = 0.02  # of the variance of a shared reward, such as a cost of each agent's own moves
_MODEST_OWN_PART = 0.25
_FEWEST_EPISODES_TO_SPLIT = 10
_SHORTEST_DEADLINE = 12  # steps
_LONG_EPISODE = 1000  # steps, which are assumed if none was seen to end


@dataclass(frozen=True)
class TaskProfile:
    """All that Covey has concluded about an environment. Every default follows from it, and from the budget."""

    sides: tuple[Side, ...]
    has_opponents: bool = False  # whatever `--teams` has made of them
    turn_based: bool = False
    hidden_information: bool = True  # simultaneous moves, hidden moves, or chance
    episode_length: int = 0  # the mean in random play, or 0 if no episode was seen to end
    has_time_limit: bool = True  # unless every episode that was seen ended by the rules
    shows_time: bool = False  # an entry of the observations counts the steps
    deadline: int = 0  # the length at which the rules end an episode, if the observations do not show it coming
    discount: float = USUAL_DISCOUNT
    final_delay: int = 0  # the steps before a payment at the end of an episode, if the discount was raised for one
    dense_team_reward: bool = False  # the agents are paid much alike, and the pay changes on most steps
    shared_reward: bool = False  # a side is paid as one, but not those of its agents that have left
    paid_after_leaving: bool = False
    keeps_dead: bool = False  # an agent that has left waits for its rewards; once this is true, it stays so
    repeatable: bool = True  # a seed and the actions decide an episode
    reseeded: bool = False  # they do so only if Covey seeds the generators in its attributes
    one_per_process: bool = False
    settled: tuple[str, ...] = ()  # the entries that were given, declared or proved, and that play cannot change

    def __post_init__(self) -> None:
        object.__setattr__(self, "keeps_dead", self.keeps_dead or self.shared_reward or self.paid_after_leaving)

    def settle(self, *names: str, **values: Any) -> Self:
        """A copy in which these entries cannot change, and those that are given values have them."""
        return dataclasses.replace(self, **values, settled=tuple(sorted({*self.settled, *names, *values})))

    def found(self, **values: Any) -> Self:
        """A copy with these entries, apart from those that are settled."""
        return dataclasses.replace(self, **{name: x for name, x in values.items() if name not in self.settled})

    @property
    def expected_length(self) -> int:
        return self.episode_length or _LONG_EPISODE

    @property
    def is_open(self) -> bool:
        """Whether play could still change it."""
        return not set(FROM_PLAY) <= set(self.settled)

    def with_sides_from(self, spec: EnvSpec, evidence: Evidence) -> Self:
        sides = None if self.has_opponents else opposed_sides(spec, evidence)
        return self.found(sides=sides, has_opponents=True) if sides else self

    def with_rewards_from(self, evidence: Evidence) -> Self:
        """The evidence must have been added up with this profile's sides."""
        counts, sums, squares = evidence.team_rewards
        # A constant reward for each step is a cost of time or a bonus for survival, and belongs to each agent.
        varies = (counts * squares > (1 + 1e-4) * sums**2).any()
        is_alike = _is_paid_alike(evidence, _SMALL_OWN_PART) and not self.turn_based
        if self.shared_reward and not varies:  # no team reward has come since, to compare the agents' own parts with
            is_alike = True
        raised = self.found(discount=max(self.discount, _discount(evidence, self.shows_time)))
        return raised.found(
            final_delay=self.final_delay if raised == self else round(_final_delay(evidence)),
            shared_reward=bool(is_alike and (self.shared_reward or (varies and evidence.missed_rewards))),
            paid_after_leaving=bool(self.paid_after_leaving or evidence.late_rewards),
        )

    def probed(self, evidence: Evidence) -> Self:
        """The profile after the probe. Its sides are as in `with_rewards_from`."""
        episodes, steps, _ = evidence.lengths
        is_dense = 2 * evidence.changed_steps > evidence.other_changes[0] + episodes
        profile = self.with_rewards_from(evidence).found(
            dense_team_reward=bool(is_dense and len(self.sides) == 1 and _is_paid_alike(evidence, _MODEST_OWN_PART)),
            episode_length=round(steps / max(episodes, 1)),
            has_time_limit=bool(evidence.terminations < max(episodes, 1)),
            deadline=0 if self.shows_time or self.turn_based else _deadline(evidence),
        )
        return profile.settle("discount") if profile.discount > USUAL_DISCOUNT else profile

    def revised(self, spec: EnvSpec, evidence: Evidence) -> Self:
        """The profile after a run's play, all of which it has been in force for."""
        may_split = "sides" not in self.settled and evidence.unequal_episodes >= _FEWEST_EPISODES_TO_SPLIT
        if may_split and (profile := self.with_sides_from(spec, evidence)) != self:
            return profile
        profile = self.with_rewards_from(evidence)
        # A bonus for winning that other rewards have led to, as in SMAX, is learned far faster at the usual discount.
        # One that random play already meets is another matter: the probe raises the discount for it.
        if _pays_along_the_way(evidence):
            profile = dataclasses.replace(profile, discount=self.discount, final_delay=self.final_delay)
        if self.shared_reward and not profile.shared_reward:
            profile = profile.settle("shared_reward")
        # It is raised once, and does not follow every later change in the length of episodes.
        return profile if profile.discount == self.discount else profile.settle("discount")

    def rows(self) -> dict[str, str]:
        """The profile in words, by topic."""
        ending = "to a time limit" if self.has_time_limit else "to an end by the rules"
        kind = "chance or hidden moves" if self.hidden_information else "perfect information"
        return {
            "teams": "; ".join(f"{side.name}: {show_agents(side.agents)}" for side in self.sides),
            "moves": f"in turns, with {kind}" if self.turn_based else "simultaneous",
            "episodes": f"about {self.episode_length:,} steps, {ending}" if self.episode_length else "none seen to end",
            "discount": f"{self.discount:g}",
        }

    def summary(self) -> str:
        rows = self.rows()
        return f"Moves: {rows['moves'].partition(',')[0]}. Episodes: {rows['episodes']}."

    def notes(self) -> list[str]:
        """What departs from the usual, with the flag that overrides it."""
        notes = {
            f"The agents are opponents, so each side has its own return: {self.rows()['teams']} (--teams).": (
                self.has_opponents and len(self.sides) > 1
            ),
            f"Rewards count up to the end of an episode, so the discount is {self.discount:g} (--algo.gamma).": (
                self.discount > USUAL_DISCOUNT
            ),
            "An agent that has left can still be paid, and learns of it (--assume paid_after_leaving=false).": (
                self.paid_after_leaving
            ),
            "A side shares its reward, so an agent that has left learns of it too (--assume shared_reward=false).": (
                self.shared_reward
            ),
            "Episodes do not follow their seeds, so evaluations play one after another on one instance, and runs will "
            "not repeat (--assume repeatable=true).": not self.repeatable,
            "Instances in one process disturb each other, so each gets its own (--assume one_per_process=false).": (
                self.one_per_process
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"sides": {side.name: side.agents for side in self.sides}}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        try:
            sides = tuple(Side(name, tuple(agents)) for name, agents in data["sides"].items())
            return cls(**{**data, "sides": sides, "settled": tuple(data["settled"])})
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"The run's [profile] is not as Covey wrote it ({error}). Undo that edit.") from None


def read_assumptions(entries: Iterable[str]) -> dict[str, bool]:
    """`--assume`, whose entries are NAME=true or NAME=false. A name alone is true."""
    assumed = {}
    for entry in filter(None, ",".join(entries).split(",")):
        name, has_value, value = entry.partition("=")
        if (name := plain_key(name.strip())) not in ASSUMABLE:
            raise unknown("entry in --assume", name, ASSUMABLE, "Sides have --teams, and the discount --algo.gamma.")
        assumed[name] = convert(Option(name, bool, True, "", Limits()), value.strip() if has_value else True)
    return assumed


def _is_paid_alike(evidence: Evidence, own_part: float) -> bool:
    """Whether the gaps between team-mates' rewards are at most this share of the variation in the team's."""
    counts, sums, squares = evidence.team_rewards
    return bool(evidence.unequal_rewards <= own_part * max((squares - sums**2 / np.maximum(counts, 1)).sum(), 0))


def _discount(evidence: Evidence, shows_time: bool) -> float:
    """The usual discount, unless the task has a finite horizon, or it would hide much of a payment on the last step."""
    (episodes, steps, _), is_fixed = evidence.lengths, _has_fixed_length(evidence)
    # Without a discount, a value that is bootstrapped at a time limit would grow without bound.
    ends_by_rules = 0 < evidence.terminations == episodes
    least = USUAL_DISCOUNT
    if shows_time and ends_by_rules and steps <= _LONGEST_UNDISCOUNTED * episodes:
        least = 1.0 if is_fixed else _SLIGHT_DISCOUNT
    delay = _final_delay(evidence)
    if USUAL_DISCOUNT**delay >= (_LEAST_LEFT_IF_FIXED if is_fixed else _LEAST_LEFT_OTHERWISE):
        return least
    return 1.0 if is_fixed and ends_by_rules else max(least, round(float(_LEFT_WHEN_RAISED ** (1 / delay)), 6))


def _deadline(evidence: Evidence) -> int:
    """Random play seldom finishes a task, so nearly all its episodes last until the deadline, if there is one."""
    episodes, steps, _ = evidence.lengths
    is_met = evidence.terminations == episodes and _has_fixed_length(evidence, spread=0.2)
    return round(steps / episodes) if is_met and steps >= _SHORTEST_DEADLINE * episodes else 0


def _has_fixed_length(evidence: Evidence, spread: float = 0.003) -> bool:
    """`spread` is the largest standard deviation of the lengths, as a share of their mean."""
    episodes, steps, squares = evidence.lengths
    return bool(episodes > 1 and episodes * squares < (1 + spread**2) * steps**2)


def _pays_along_the_way(evidence: Evidence) -> bool:
    """Whether episodes vary in length, and the reward changes before their last step."""
    return bool(evidence.other_changes[1]) and not _has_fixed_length(evidence)


def _final_delay(evidence: Evidence) -> float:
    """The steps before a payment on the last one, or 0 if none stands out from the other rewards."""
    (final, weighted), (other_steps, others) = evidence.final_changes, evidence.other_changes
    # A penalty for a fall or a crash follows its cause closely, and the rewards before it would be lost in its noise.
    if evidence.final_gain < 0 and _pays_along_the_way(evidence):
        return 0.0
    return float(weighted / final - 1) if final * other_steps > _FINAL_PAYMENT * others * evidence.lengths[0] else 0.0
