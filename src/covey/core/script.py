"""The interfaces of teams that do not learn."""

from abc import abstractmethod
from collections.abc import Mapping

import equinox as eqx
from jaxtyping import PRNGKeyArray

from covey.core.algorithm import Algorithm, Metrics, Mode, Policy
from covey.core.steps import Action, Progress, Rollout, RolloutShape, TimeStep
from covey.core.team import Team


class Fixed(Algorithm[Policy]):
    """A team that does not learn. Its state is its policy, and its update does nothing."""

    learns = False

    def policy(self, state: Policy, progress: Progress) -> Policy:
        return state

    def update(
        self, state: Policy, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[Policy, Metrics]:
        return state, {}


class Script(Fixed):
    """The base class of a scripted policy, which follows fixed rules and does not learn.

    A subclass sets the class attribute `name`, and defines `play`.
    """

    @abstractmethod
    def play(self, team: Team, step: TimeStep) -> Action:
        """Return the team's actions, given its view of one step. This must be a pure JAX function."""

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> Policy:
        return ScriptPolicy(self, team)


class ScriptPolicy(Policy):
    script: Script = eqx.field(static=True)
    team: Team = eqx.field(static=True)

    def act(self, memory: None, step: TimeStep, noise: None, mode: Mode) -> tuple[None, Action, None]:
        return None, self.team.checked(self.script.play(self.team, step), self.script.name), None
