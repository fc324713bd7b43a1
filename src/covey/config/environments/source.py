"""An environment that has been opened, with its options and its profile."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from covey.config.environments.names import import_folder_of, short_name
from covey.config.environments.workers import workers_for
from covey.config.identity import Identity
from covey.core import Algorithm, EnvSpec, Role, Side
from covey.envs.jax_env import JaxEnv
from covey.envs.probing.probe import Probe
from covey.envs.profile.task_profile import TaskProfile
from covey.envs.python_env import PythonEnv, RuleFor
from covey.envs.spaces.mapping import Adapter
from covey.envs.stepping.counting import StepCount
from covey.envs.tasks.task import Task
from covey.play.assignment import TeamAssignment
from covey.play.evaluators import Evaluator
from covey.play.jax_episodes import JaxEvaluator, play_at_random
from covey.play.python_episodes import PythonEvaluator
from covey.registry import TASKS, task_class
from covey.storage.migrations import with_later_settings
from covey.training.settings import EnvSettings

NOT_STORED = {"not_stored": True}  # in place of an option that TOML cannot hold


@dataclass(frozen=True)
class EnvSource:
    name: str
    options: Mapping[str, Any]
    settings: EnvSettings
    adapter: Adapter
    env: JaxEnv | PythonEnv
    profile: TaskProfile
    longest_episode: int  # after which an evaluation gives up
    probe: Probe | None = None
    identity: Identity = field(default_factory=dict)
    probe_count: StepCount = field(default_factory=StepCount)  # of all that opening it took
    # Only an environment that was given by name is sure to be the same in a worker. A program may have set up another.
    is_named: bool = False

    @property
    def spec(self) -> EnvSpec:
        return self.adapter.spec

    @property
    def import_folder(self) -> str:
        """The folder from which a module of the user's was imported by its name, so that it can be found again."""
        return import_folder_of(self.name)

    @property
    def declares_profile(self) -> bool:
        """Whether it is a built-in task, by whatever name it was given."""
        return self.name in TASKS or isinstance(getattr(self.env, "env", None), Task)

    @property
    def label(self) -> str:
        """The name without its folders."""
        return short_name(self.name)

    def with_sides(self, sides: tuple[Side, ...]) -> Self:
        return self.with_profile(self.profile.settle(sides=sides))

    def with_profile(self, profile: TaskProfile) -> Self:
        """The source, played as this profile says, except that agents who have left are not yet kept."""
        env = self.env
        if isinstance(env, PythonEnv):
            env = replace(
                env,
                is_repeatable=profile.repeatable,
                is_reseeded=profile.reseeded,
                one_per_process=profile.one_per_process,
            )
        return replace(self, env=env, profile=profile).with_spec(sides=profile.sides)

    def probed(self) -> Self:
        """The source with all that a probe can show. For a JAX environment that costs a compilation."""
        if isinstance(self.env, PythonEnv) or self.declares_profile or self.profile.episode_length:
            return self
        played = play_at_random(self.env)
        is_hidden = not self.spec.turn_based or played.hides_information
        return self.with_profile(with_evidence(self.profile, self.spec, played).found(hidden_information=is_hidden))

    def keeping_dead(self) -> Self:
        """The source in which an agent that has left waits, unobserved, until the episode ends."""
        env = self.env
        if isinstance(env, PythonEnv):
            env = replace(env, api=replace(env.api, keep_dead=True))
        else:
            env = replace(env, keep_dead=True)
        return replace(self, env=env).with_spec(observes_waiting=False)

    def with_roles(self, roles: tuple[Role, ...]) -> Self:
        return self.with_spec(roles=roles)

    def with_rules(self, rules: Collection[RuleFor]) -> Self:
        """The source whose steps hold these rules' actions."""
        flags = {"has_rules": bool(rules), "has_teacher": any(rule.is_teacher for rule in rules)}
        return (
            replace(self, env=replace(self.env, rules=tuple(rules))).with_spec(**flags)
            if rules or self.env.rules
            else self
        )

    def read_by(self, algorithms: Collection[Algorithm[Any]]) -> Self:
        """The source without a state or links that these algorithms ignore. In JAX, XLA drops them."""
        if isinstance(self.env, JaxEnv):
            return self
        adapter = self.adapter.reading_links([name for algorithm in algorithms for name in algorithm.reads_links()])
        state = self.spec.state if any(algorithm.reads_state() for algorithm in algorithms) else None
        return replace(self, adapter=adapter).with_spec(state=state)

    def workers(self, steps: float) -> int:
        """The number of processes in which to take about this many steps."""
        is_batched = self.probe is None or self.probe.env.is_vector
        if self.settings.workers or is_batched or not (self.is_named and os.name == "posix"):
            return self.settings.workers or 1
        return workers_for(self.probe_count, steps)

    def evaluator(self, assignment: TeamAssignment, most_instances: int = 2**31, steps: float = 0) -> Evaluator:
        """`steps` are about those that it will play in all, if it is to be used more than once."""
        if isinstance(self.env, JaxEnv):
            return JaxEvaluator(self.env, assignment, self.longest_episode)

        def workers(episodes: int) -> int:
            return self.workers(max(steps, episodes * self.profile.expected_length))

        timeout = self.settings.worker_timeout
        return PythonEvaluator(self.env, assignment, self.longest_episode, workers, timeout, most_instances)

    def with_spec(self, **changes: Any) -> Self:
        adapter = self.adapter.with_spec(**changes)
        if isinstance(self.env, JaxEnv):
            return replace(self, adapter=adapter, env=replace(self.env, spec=adapter.spec))
        return replace(self, adapter=adapter, env=replace(self.env, adapter=adapter))


def with_later_options(name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a run stored for its environment, with those that its task did not yet have."""
    return with_later_settings(task_class(name), stored) if name in TASKS else dict(stored)


def with_evidence(profile: TaskProfile, spec: EnvSpec, played: Any) -> TaskProfile:
    profile = profile.with_sides_from(spec, played.evidence(spec))
    return profile.probed(played.evidence(replace(spec, sides=profile.sides)))
