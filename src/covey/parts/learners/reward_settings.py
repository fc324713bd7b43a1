"""Whose rewards a learner trains on, in which units, and how they reach an agent that waits."""

from typing import Any, Literal

from jaxtyping import Array

from covey.core import Algorithm, Metrics, Tally, Team, TimeStep, select, setting
from covey.errors import InputError
from covey.parts.learners.state import LearnerState
from covey.parts.rl.batch import Batch
from covey.parts.rl.returns import Transitions, agent_transitions, team_transitions, values_after_waiting
from covey.parts.rl.rewards import RewardScale, share_unequal, without_offset


class RewardSettings(Algorithm[LearnerState]):
    """The part of `Learner` that turns steps into transitions."""

    gamma: float = setting(0.99, "The discount γ; by default higher if the task calls for it.", low=0, high=1)
    normalise_rewards: bool = setting(True, "Divide rewards by a running scale, and subtract any large constant.")
    team_reward: Literal["own", "mean", "sum"] = setting(
        "own", "Learn from each agent's own reward, or from the mean or sum over the team."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.team_reward not in ("own", "mean", "sum"):  # a subclass may have declared it as plain text
            raise InputError(f"team_reward must be one of own, mean, sum, not {self.team_reward!r}.")

    def is_cooperative(self) -> bool:
        """Return whether the method trains all its agents toward one reward, or acts for them all with one policy.

        Such a method cannot play opposed sides as one team, so Covey trains a team for each side.
        """
        return self.team_reward != "own"

    def discount(self, adaptation: Any) -> Array | float:
        """Return the present γ, given `batch.adaptation`. By default it is the setting `gamma`."""
        return self.gamma

    def _pays_each_the_team_reward(self) -> bool:
        """Whether each agent has a value of its own, of the team's reward."""
        return False

    def value_scale(self, state: LearnerState) -> Array | float:
        return 1.0 if state.reward_scale is None else state.reward_scale.value

    def value_offset(self, state: LearnerState) -> Array | float:
        terms = max(state.team.heads, 1) * (1 if self.team_reward == "own" else state.team.size)
        return self._offset_of_values(state) / terms

    def _offset_of_values(self, state: LearnerState) -> Array | float:
        if state.reward_offset is None or not self._always_centres_rewards() or self.gamma == 1:
            return 0.0
        return state.reward_offset.of_values(self.gamma)

    def _take_in_rewards(
        self, state: LearnerState, steps: TimeStep, clip: float
    ) -> tuple[LearnerState, TimeStep, Metrics]:
        """Clip a rollout's rewards, and update their running statistics."""
        metrics = Metrics()
        if state.reward_agreement is not None:
            agreement = state.reward_agreement.update(steps)
            state = state.replace(reward_agreement=agreement)
            metrics = {"unequal_rewards": share_unequal(steps), "reward_correlation": agreement.least_correlation}
        if clip:
            steps = steps._replace(reward=steps.reward.clip(-clip, clip))
        if state.reward_offset is None:
            return state, steps, metrics
        transitions = self._transitions(state.multipliers.penalised(steps) if state.multipliers else steps)
        offset = state.reward_offset.update(transitions, steps.first[:-1], self._always_centres_rewards())
        state = self._restart_scales(state, offset.is_on != state.reward_offset.is_on).replace(reward_offset=offset)
        if state.reward_scale is not None:
            centred = without_offset(transitions, offset.value)
            state = state.replace(reward_scale=state.reward_scale.update(centred, self.gamma))
        return state, steps, metrics | {"reward_offset": Tally(offset.value.mean(), offset.is_on)}

    def _centres_rewards(self) -> bool:
        return self.normalise_rewards

    def _always_centres_rewards(self) -> bool:
        return False

    def _restart_scales(self, state: LearnerState, is_due: Array) -> LearnerState:
        """Forget the size of the returns if `is_due`, which it is when the centring of rewards starts or stops."""
        if (scale := state.reward_scale) is None:
            return state
        return state.replace(reward_scale=select(is_due, RewardScale.start(scale.sums.shape), scale))

    def _with_transitions(self, batch: Batch) -> Batch:
        return batch.replace(transitions=self._normalised_transitions(batch, batch.steps))

    def _normalised_transitions(self, batch: Batch, steps: TimeStep) -> Transitions:
        """The transitions of these steps, with their rewards in the units of the batch."""
        transitions = self._transitions(batch.multipliers.penalised(steps) if batch.multipliers else steps)
        if batch.reward_offset is not None:
            transitions = without_offset(transitions, batch.reward_offset)
        return transitions._replace(rewards=transitions.rewards / batch.reward_scale)

    def bootstrap_values(self, batch: Batch, next_values: Array, transitions: Transitions | None = None) -> Array:
        """Return the action values to bootstrap from, given those on `batch.next`.

        They are kept near the range of the returns that are possible, because a value at a time limit is never trained,
        and could otherwise feed on its own errors. They also pass over the steps on which an agent waits unobserved. A
        method that uses them can set `bootstraps_past_waiting`. `transitions` are by default the batch's.
        """
        if batch.value_limit is not None:
            next_values = next_values.clip(-batch.value_limit, batch.value_limit)
        return self._after_waiting(batch, transitions or batch.transitions, next_values)

    def _after_waiting(self, batch: Batch, transitions: Transitions, next_values: Array) -> Array:
        """Each agent's next values, or the team's, past the steps on which it waits unobserved."""
        if (waits := self._waits(batch.team, batch.steps)) is None:
            return next_values
        return values_after_waiting(
            transitions, next_values, waits[: len(next_values)], self.discount(batch.adaptation)
        )

    def _waits(self, team: Team, steps: TimeStep) -> Array | None:
        """The steps on which each agent, or the team, is unobserved and can still be paid. None if there are none."""
        if self._pays_each_the_team_reward() and not self.reads_state():
            # An absent agent still learns from the team's reward, and its critic then has nothing to read.
            return ~steps.alive if team.env.observes_waiting else ~steps.acting
        if self.team_reward == "own":
            return steps.alive & ~steps.acting if self._waits_unobserved(team) else None
        if self._waits_unobserved(team):
            return ~steps.acting.any(-1)
        return ~steps.alive.any(-1) if team.rivals else None

    def _waits_unobserved(self, team: Team) -> bool:
        """A team's value reads whichever of its agents is to move, so it waits only for other teams."""
        return not team.env.observes_waiting and (self.team_reward == "own" or team.rivals is not None)

    def _transitions(self, steps: TimeStep) -> Transitions:
        if self._pays_each_the_team_reward():
            return Transitions(*(x[..., None].repeat(steps.reward.shape[-1], -1) for x in team_transitions(steps)))
        if self.team_reward == "own":
            return agent_transitions(steps)
        return team_transitions(steps, mean=self.team_reward == "mean")
