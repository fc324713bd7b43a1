"""The defaults that depend on the budget and on the environment. A setting that was given is never changed.

An algorithm sizes what depends on its team in `adapt_to_task`.
"""

from collections.abc import Mapping
from typing import Any

from covey.config.environments import EnvSource
from covey.core.algorithm import Algorithm
from covey.core.settings import was_chosen
from covey.envs.profile.task_profile import TaskProfile
from covey.parts.learners.on_policy import OnPolicy
from covey.training.settings import RunSettings

_FEWEST_ROLLOUTS, _SHORTEST_ROLLOUT = 100, 256
_EPISODES_A_ROLLOUT, _FEWEST_LONG_ROLLOUTS = 2, 20
_LONG_DELAY = 50  # steps
_MOST_BATCHED_ENVS, _SHORTEST_BATCHED_ROLLOUT = 128, 16
_HOSTED_STEPS = 1_000_000
_HOSTED_EVAL_EPISODES = {False: 16, True: 4}  # by whether episodes are long
_VECTOR_EVAL_EPISODES = 64
_FINAL_STEPS, _MOST_FINAL_EPISODES = 3000, 1024


def run_defaults(source: EnvSource) -> dict[str, Any]:
    if not source.probe:
        return {}
    episodes = _VECTOR_EVAL_EPISODES if source.probe.env.is_vector else _HOSTED_EVAL_EPISODES[not source.probe.lengths]
    return {"steps": _HOSTED_STEPS, "eval_episodes": episodes}


def final_episodes(source: EnvSource, settings: RunSettings) -> int:
    """A few short games say little, so the last score takes more, for at most a tenth of the steps of training."""
    if source.probe and source.probe.lengths:
        steps = min(max(_FINAL_STEPS, settings.steps // 100), settings.steps // 10)
        lengths = source.probe.lengths
        episodes = min(steps * len(lengths) // max(sum(lengths), 1), _MOST_FINAL_EPISODES) // 2 * 2
        return episodes if episodes > settings.eval_episodes else 0
    return _MOST_FINAL_EPISODES if source.profile.has_opponents and source.spec.turn_based and not source.probe else 0


def sized(algorithms: Mapping[str, Algorithm[Any]], source: EnvSource, steps: int) -> dict[str, Algorithm[Any]]:
    """Each team's algorithm, with the defaults that suit the budget and the environment."""

    def for_run(algorithm: Algorithm[Any]) -> Algorithm[Any]:
        shortened = _for_batched_simulator(_for_budget(algorithm, steps), source)
        return shortened if "rollout_steps" in algorithm.given() else _for_late_rewards(shortened, source, steps)

    return {team: _for_horizon(for_run(algorithm), source) for team, algorithm in algorithms.items()}


def _for_budget(algorithm: Algorithm[Any], steps: int) -> Algorithm[Any]:
    """A short run gets shorter rollouts than the default, or it would end after a handful of updates."""
    most = max(steps // _FEWEST_ROLLOUTS // _SHORTEST_ROLLOUT, 1) * _SHORTEST_ROLLOUT
    if algorithm.rollout_steps <= most or "rollout_steps" in algorithm.given():
        return algorithm
    return algorithm.replace(rollout_steps=most)


def _for_batched_simulator(algorithm: Algorithm[Any], source: EnvSource) -> Algorithm[Any]:
    """A step of a batched simulator takes about as long for many environments as for a few."""
    if not (source.probe and source.probe.env.is_vector) or "num_envs" in algorithm.given():
        return algorithm
    count = min(_MOST_BATCHED_ENVS, algorithm.rollout_steps // _SHORTEST_BATCHED_ROLLOUT)
    return algorithm.replace(num_envs=count) if count > algorithm.num_envs else algorithm


def _for_late_rewards(algorithm: Algorithm[Any], source: EnvSource, steps: int) -> Algorithm[Any]:
    """A reward for an agent that has left reaches its last action only if both are in one rollout."""
    if not (source.profile.keeps_dead and isinstance(algorithm, OnPolicy)):
        return algorithm
    wanted = min(
        _EPISODES_A_ROLLOUT * source.profile.episode_length * algorithm.num_envs, steps // _FEWEST_LONG_ROLLOUTS
    )
    return algorithm.replace(rollout_steps=max(algorithm.rollout_steps, wanted))


def _for_horizon(algorithm: Algorithm[Any], source: EnvSource) -> Algorithm[Any]:
    """A discount that is too low changes which behaviour is best, so only a built-in task may ask for a low one."""
    if not was_chosen(algorithm, "gae_lambda"):
        algorithm = for_final_payment(algorithm, source.profile)
    if not has_default_gamma(algorithm):
        return algorithm
    choose = min if source.declares_profile else max
    return algorithm.replace(gamma=choose(algorithm.values()["gamma"], source.profile.discount))


def for_final_payment(algorithm: Algorithm[Any], profile: TaskProfile) -> Algorithm[Any]:
    """With a low λ, the policy settles on an early reward before the critic has learned of a much later one."""
    if profile.final_delay < _LONG_DELAY or "gae_lambda" not in algorithm.options():
        return algorithm
    return algorithm.replace(gae_lambda=max(algorithm.values()["gae_lambda"], round(1 - 1 / profile.final_delay, 4)))


def has_default_gamma(algorithm: Algorithm[Any]) -> bool:
    return "gamma" in algorithm.options() and not was_chosen(algorithm, "gamma")
