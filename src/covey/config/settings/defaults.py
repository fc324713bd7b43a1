"""The defaults that depend on the task: a method's presets, and the rules for the task's profile and the budget.

Each fills in only what is still open. A method has its own rules, for what depends on its team, in `adapt_to_task`.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from covey.config.environments.source import EnvSource
from covey.config.settings import short_runs
from covey.config.settings.sources import PRESET, AlgorithmChoices, RunChoices
from covey.core import Algorithm, Preset, Role
from covey.core.settings import declared_by_variant
from covey.errors import InputError, unknown
from covey.parts import OffPolicy, OnPolicy
from covey.parts.learners.learner import Learner
from covey.play.side_swap import has_like_sides
from covey.registry import TASKS
from covey.training.evaluation_budget import affordable_episodes
from covey.training.settings import RunSettings

_PRESET_RUN_SETTINGS = ("steps", "eval_episodes", "opponent_pool")
_SHORT_GAME, _LONG_DELAY = 100, 50  # steps
_LONG_CONTROL, _CAUTIOUS_STD = 500, 0.25  # the steps of an episode, and the standard deviation in one so long
_LONG_SHAPING = 2_000_000  # steps of a run, over the first half of which a task's own shaping fades
_PYTHON_STEPS = 1_000_000
_EPISODES_A_ROLLOUT, _FEWEST_LONG_ROLLOUTS = 2, 20
_MOST_BATCHED_ENVS, _SET_ENVS, _SHORTEST_BATCHED_ROLLOUT = 128, 64, 16
_PYTHON_EVAL_EPISODES, _LONG_EVAL_EPISODES, _BATCHED_EVAL_EPISODES = 16, 4, 64
_FINAL_STEPS, _MOST_FINAL_EPISODES = 3000, 1024


class PresetValues(NamedTuple):
    run: dict[str, Any]
    algo: dict[str, Any]


def preset_for(kind: type[Algorithm[Any]], task: str, chosen: Mapping[str, Any]) -> PresetValues:
    """All the presets of a class that apply. `chosen` has the settings that were given, and the facts of the run.

    A variant of a method gets that method's presets, so that the two can be compared, but its own defaults win. A
    setting that the class has fixed stays as it is.
    """
    defaults = {name: option.default for name, option in kind.options().items()}
    facts = defaults | dict(chosen)
    facts["has_set_network"] = facts.get("network") == "sets"
    values: dict[str, Any] = {}
    for preset in sorted(_presets_of(kind), key=lambda each: not each.tasks):
        values |= preset.settings if preset.applies(task, facts) else {}
    run = {name: values.pop(name) for name in _PRESET_RUN_SETTINGS if name in values}
    for name in values:
        if not hasattr(kind, name):
            raise unknown(f"setting in a preset of {kind.__name__}", name, [*defaults, *_PRESET_RUN_SETTINGS])
    offered = defaults.keys() - declared_by_variant(kind)
    return PresetValues(run, {name: value for name, value in values.items() if name in offered})


def _presets_of(kind: type[Algorithm[Any]]) -> list[Preset]:
    return [preset for base in reversed(kind.__mro__) for preset in vars(base).get("presets", ())]


def apply_presets(
    run: RunChoices, algorithms: Collection[AlgorithmChoices], source: EnvSource, from_clone: bool
) -> bool:
    """Gives whether a preset was tuned for a short run, so that the defaults for such runs are not needed.

    The opponent in self-play is settled first, because a preset may depend on it.
    """
    profile = source.profile
    if run["self_play"]:
        _choose_opponents(run, algorithms, source)
    situation = {  # what a preset's condition may ask about, beside the algorithm's settings
        **source.options,
        "self_play": run["self_play"],
        "opponent_pool": run["opponent_pool"],
        "random_partners": run["random_partners"],
        "turn_based": source.spec.turn_based,
        "hidden_information": profile.hidden_information,
        "has_images": source.spec.has_images,
        "is_built_in": source.name in TASKS,
        "has_short_games": 0 < profile.episode_length <= _SHORT_GAME and not profile.has_time_limit,
        "starts_from_clone": from_clone,
        "has_long_shaping": bool(source.env.shaping) and run["shaping"] == "auto" and run["steps"] >= _LONG_SHAPING,
    }
    for_run: dict[str, Any] = {}
    for algo in algorithms:
        method, asked = algo.build(), {name for preset in _presets_of(algo.kind) for name in preset.when}
        properties = {name: getattr(method, name) for name in asked if hasattr(method, name)}
        preset = preset_for(algo.kind, source.name, properties | situation | method.values())
        # Unlike a size of replay that the user gives, a preset's gives way to the budget and to the free memory.
        algo.fill({"replay_ceiling" if k == "replay_steps" else k: v for k, v in preset.algo.items()}, PRESET)
        longest = {"steps": max(for_run.get("steps", 0), preset.run["steps"])} if "steps" in preset.run else {}
        for_run |= preset.run | longest
    run.fill({name: x for name, x in for_run.items() if run["self_play"] or name != "opponent_pool"}, PRESET)
    return bool(for_run.get("steps", short_runs.LONG_RUN) < short_runs.LONG_RUN)


def _choose_opponents(run: RunChoices, algorithms: Collection[AlgorithmChoices], source: EnvSource) -> None:
    if run["opponent_tau"] != 1:
        run.adapt("opponent_pool", 1, "--opponent-tau is for a single past version")
    elif run["opponent_every"] or len(algorithms) > 1:
        return
    elif all(algo.kind.plays_itself for algo in algorithms):
        run.adapt("opponent_pool", 0, "the method learns from its own play in every seat")
    elif source.profile.hidden_information:  # where the best play is a mixture, which answers to the past only circle
        run.adapt("opponent_pool", 0, "the game has hidden information")


def choose_network(algo: AlgorithmChoices, run: RunChoices, source: EnvSource, has_encoder: bool) -> None:
    """It comes before the presets, which may depend on the network."""
    prefers_sets = issubclass(algo.kind, Learner) and algo.kind.prefers_sets and follows_task(algo, "network")
    if prefers_sets and suits_sets(algo, run, source, has_encoder):
        algo.adapt("network", "sets", "the task declares entities")


def suits_sets(algo: AlgorithmChoices, run: RunChoices, source: EnvSource, has_encoder: bool) -> bool:
    """Whether a network over entities can stand in for an MLP, unasked."""
    is_plain = not (has_encoder or algo["encoder"] or algo["recurrent"] or run["self_play"])
    roles = source.spec.roles
    has_sets = all(any(kind.count > 1 for kind in role.observation.entities) for role in roles)
    may_need_order = run["entities"] and not run["entity_actions"] and any(map(_may_pick_an_entity, roles))
    return is_plain and algo["critic_network"] == "auto" and has_sets and not may_need_order


def _may_pick_an_entity(role: Role) -> bool:
    """A network that ignores their order could not then say which one it means."""
    most = max((*role.action.choices, len(role.action.choices), len(role.action.low)))
    return any(1 < kind.count <= most for kind in role.observation.entities)


def adapt_run(run: RunChoices, source: EnvSource, has_eval_episodes: bool) -> None:
    """`has_eval_episodes` says whether the user gave that number, which then holds for the last evaluation too."""
    if probe := source.probe:
        episodes = _PYTHON_EVAL_EPISODES if probe.lengths else _LONG_EVAL_EPISODES
        episodes = _BATCHED_EVAL_EPISODES if probe.env.is_vector else episodes
        run.adapt("steps", _PYTHON_STEPS, "a Python environment is slower than a JAX one")
        affordable = episodes if run["offline"] else affordable_episodes(run["steps"], source.profile.expected_length)
        episodes = source.env.scenarios.covering(min(episodes, affordable))
        run.adapt("eval_episodes", episodes, "evaluations add few steps to those of training")
    elif (episodes := source.env.scenarios.covering(run["eval_episodes"])) > run["eval_episodes"]:
        run.adapt("eval_episodes", episodes, "every scenario is played as often")
    if has_eval_episodes:
        return
    # A few short games say little, so the last score takes more, for at most a tenth of the steps of training.
    if probe and probe.lengths:
        steps = min(max(_FINAL_STEPS, run["steps"] // 100), run["steps"] // 10)
        episodes = min(steps * len(probe.lengths) // max(sum(probe.lengths), 1), _MOST_FINAL_EPISODES) // 2 * 2
        if (episodes := max(episodes, _PYTHON_EVAL_EPISODES)) > run["eval_episodes"]:
            run.adapt("final_episodes", episodes, "episodes are short")
    elif probe and run["eval_episodes"] < _LONG_EVAL_EPISODES:
        run.adapt("final_episodes", _LONG_EVAL_EPISODES, "the last score counts most")
    elif source.profile.has_opponents and source.spec.turn_based and not probe:
        run.adapt("final_episodes", _MOST_FINAL_EPISODES, "games in JAX are cheap to play")


def adapt_overlap(run: RunChoices, source: EnvSource, algorithms: Iterable[AlgorithmChoices]) -> None:
    if not source.probe or run["offline"]:
        if run["overlap"]:
            raise InputError("--overlap is for a run that plays a Python environment, and this does not. Leave it out.")
    elif all(issubclass(algo.kind, OffPolicy) for algo in algorithms if algo.kind.learns):
        run.adapt("overlap", True, "a method with replay loses nothing by a policy that is one update old")


def adapt_algorithm(algo: AlgorithmChoices, source: EnvSource, settings: RunSettings, is_short: bool) -> None:
    _adapt_rollouts(algo, source, settings.steps)
    if is_short and algo.kind.learns and not settings.offline:
        short_runs.fit_rollouts(algo, source, settings.steps, settings.devices)
    if is_short:
        short_runs.fit_replay(algo, source.spec, settings.steps)
    seats = len(source.spec.sides) * settings.devices
    if settings.self_play and algo["num_envs"] % seats and not has_like_sides(source.spec):
        algo.adapt("num_envs", algo["num_envs"] + -algo["num_envs"] % seats, "each side learns in its share of them")
    profile = source.profile
    # With a low λ, the policy settles on an early reward before the critic has learned of a much later one.
    if follows_task(algo, "gae_lambda") and profile.final_delay >= _LONG_DELAY:
        least = round(1 - 1 / profile.final_delay, 4)
        algo.adapt("gae_lambda", max(algo["gae_lambda"], least), "an episode's final reward comes long after its cause")
    # Otherwise the critic would meet each deadline by surprise, and its errors there would swamp the advantages.
    has_mlp = follows_task(algo, "deadline") and algo["network"] == "mlp"
    if profile.deadline and has_mlp and getattr(algo.build(), "has_plain_networks", False):
        algo.adapt("deadline", profile.deadline, "the rules end an episode at a time that the agents cannot see")
    # A body that wild actions have overturned stays so until its episode ends, and would learn to move on its back.
    is_long_control = source.probe and profile.expected_length >= _LONG_CONTROL and _has_continuous_actions(source)
    if is_long_control and follows_task(algo, "initial_std") and issubclass(algo.kind, OnPolicy):
        algo.adapt("initial_std", _CAUTIOUS_STD, "in a long episode, wild actions can do lasting harm")
    # A discount that is too low changes which behaviour is best, so only a built-in task may ask for a low one.
    if follows_task(algo, "gamma") and source.declares_profile:
        algo.adapt("gamma", min(algo["gamma"], profile.discount), "the task declares its discount")
    elif follows_task(algo, "gamma"):
        algo.adapt("gamma", max(algo["gamma"], profile.discount), "the task's profile calls for this discount")


def _has_continuous_actions(source: EnvSource) -> bool:
    return any(role.action.low for role in source.spec.roles)


def follows_task(algo: AlgorithmChoices, name: str) -> bool:
    return algo.is_open(name) and name not in declared_by_variant(algo.kind)


def revised_by_play(algo: AlgorithmChoices) -> tuple[str, ...]:
    """The settings whose defaults follow those entries of the profile that a run's play can revise."""
    return ("gamma", "gae_lambda", "rollout_steps") if issubclass(algo.kind, OnPolicy) else ("gamma", "gae_lambda")


def _adapt_rollouts(algo: AlgorithmChoices, source: EnvSource, steps: int) -> None:
    size, reason = algo["rollout_steps"], "a short run would otherwise end after a few updates"
    if algo.is_open("rollout_steps"):
        size = min(size, short_runs.rollout_steps(steps))
    if source.probe and source.probe.env.is_vector:
        count = max(algo["num_envs"], min(_MOST_BATCHED_ENVS, size // _SHORTEST_BATCHED_ROLLOUT))
        algo.adapt("num_envs", count, "a batched simulator steps many environments about as fast as a few")
    has_sets = issubclass(algo.kind, OnPolicy) and algo["network"] == "sets"
    if has_sets and not source.probe and size >= _SET_ENVS * _SHORTEST_BATCHED_ROLLOUT:
        algo.adapt("num_envs", _SET_ENVS, "a set network is quicker on many environments at once")
    # A reward for an agent that has left reaches its last action only if both are in one rollout.
    if source.profile.keeps_dead and issubclass(algo.kind, OnPolicy):
        episodes = _EPISODES_A_ROLLOUT * source.profile.episode_length * algo["num_envs"]
        if (wanted := min(episodes, steps // _FEWEST_LONG_ROLLOUTS)) > size:
            size, reason = wanted, "agents are paid after they have left, so a rollout should hold whole episodes"
    algo.adapt("rollout_steps", size, reason)
