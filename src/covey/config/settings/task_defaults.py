"""The defaults that depend on the task's profile and on the budget. Each rule fills in only what is still open.

A method has its own rules, for what depends on its team, in `adapt_to_task`.
"""

from typing import Any

from covey.config.environments.source import EnvSource
from covey.config.settings.sources import Choices
from covey.core.algorithm import Algorithm
from covey.core.settings import declared_by_variant
from covey.parts.learners.on_policy import OnPolicy
from covey.training.settings import RunSettings

_PYTHON_STEPS = 1_000_000
_FEWEST_ROLLOUTS, _SHORTEST_ROLLOUT = 100, 256
_EPISODES_A_ROLLOUT, _FEWEST_LONG_ROLLOUTS = 2, 20
_LONG_DELAY = 50  # steps
_MOST_BATCHED_ENVS, _SHORTEST_BATCHED_ROLLOUT = 128, 16
_PYTHON_EVAL_EPISODES, _LONG_EVAL_EPISODES, _BATCHED_EVAL_EPISODES = 16, 4, 64
_FINAL_STEPS, _MOST_FINAL_EPISODES = 3000, 1024


def adapt_opponent(run: Choices[RunSettings], source: EnvSource) -> None:
    """A learner that answers a lagging opponent goes round in circles wherever the best play is a mixture."""
    if source.profile.hidden_information and not any(name.startswith("opponent_") for name in run.made):
        run.adapt("opponent_pool", 0, "the game has hidden information")


def adapt_run(run: Choices[RunSettings], source: EnvSource) -> None:
    if probe := source.probe:
        episodes = _PYTHON_EVAL_EPISODES if probe.lengths else _LONG_EVAL_EPISODES
        episodes = _BATCHED_EVAL_EPISODES if probe.env.is_vector else episodes
        run.adapt("steps", _PYTHON_STEPS, "a Python environment is slower than a JAX one")
        run.adapt("eval_episodes", episodes, "a Python environment is slower than a JAX one")


def adapt_final_episodes(run: Choices[RunSettings], source: EnvSource) -> None:
    """A few short games say little, so the last score takes more, for at most a tenth of the steps of training."""
    if source.probe and (lengths := source.probe.lengths):
        steps = min(max(_FINAL_STEPS, run["steps"] // 100), run["steps"] // 10)
        episodes = min(steps * len(lengths) // max(sum(lengths), 1), _MOST_FINAL_EPISODES) // 2 * 2
        if episodes > run["eval_episodes"]:
            run.adapt("final_episodes", episodes, "episodes are short")
    elif source.profile.has_opponents and source.spec.turn_based and not source.probe:
        run.adapt("final_episodes", _MOST_FINAL_EPISODES, "games in JAX are cheap to play")


def adapt_algorithm(algo: Choices[Algorithm[Any]], source: EnvSource, steps: int) -> None:
    _adapt_rollouts(algo, source, steps)
    profile = source.profile
    # With a low λ, the policy settles on an early reward before the critic has learned of a much later one.
    if follows_task(algo, "gae_lambda") and profile.final_delay >= _LONG_DELAY:
        least = round(1 - 1 / profile.final_delay, 4)
        algo.adapt("gae_lambda", max(algo["gae_lambda"], least), "an episode's final reward comes long after its cause")
    # A discount that is too low changes which behaviour is best, so only a built-in task may ask for a low one.
    if follows_task(algo, "gamma") and source.declares_profile:
        algo.adapt("gamma", min(algo["gamma"], profile.discount), "the task declares its discount")
    elif follows_task(algo, "gamma"):
        algo.adapt("gamma", max(algo["gamma"], profile.discount), "the task's profile calls for this discount")


def follows_task(algo: Choices[Algorithm[Any]], name: str) -> bool:
    return algo.is_open(name) and name not in declared_by_variant(algo.kind)


def revised_by_play(kind: type[Algorithm[Any]]) -> tuple[str, ...]:
    """The settings whose defaults follow those entries of the profile that a run's play can revise."""
    return ("gamma", "gae_lambda", "rollout_steps") if issubclass(kind, OnPolicy) else ("gamma", "gae_lambda")


def _adapt_rollouts(algo: Choices[Algorithm[Any]], source: EnvSource, steps: int) -> None:
    size, reason = algo["rollout_steps"], "a short run would otherwise end after a few updates"
    if algo.is_open("rollout_steps"):
        size = min(size, max(steps // _FEWEST_ROLLOUTS // _SHORTEST_ROLLOUT, 1) * _SHORTEST_ROLLOUT)
    if source.probe and source.probe.env.is_vector:
        count = max(algo["num_envs"], min(_MOST_BATCHED_ENVS, size // _SHORTEST_BATCHED_ROLLOUT))
        algo.adapt("num_envs", count, "a batched simulator steps many environments about as fast as a few")
    # A reward for an agent that has left reaches its last action only if both are in one rollout.
    if source.profile.keeps_dead and issubclass(algo.kind, OnPolicy):
        episodes = _EPISODES_A_ROLLOUT * source.profile.episode_length * algo["num_envs"]
        if (wanted := min(episodes, steps // _FEWEST_LONG_ROLLOUTS)) > size:
            size, reason = wanted, "agents are paid after they have left, so a rollout should hold whole episodes"
    algo.adapt("rollout_steps", size, reason)
