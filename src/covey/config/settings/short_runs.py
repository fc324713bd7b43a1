"""Defaults for a budget of fewer than a million steps, which make more of each step than the general ones do."""

import math
from typing import Any

from covey.config.environments.source import EnvSource
from covey.config.settings.sources import PRESET, TASK, AlgorithmChoices, ResolvedSetting
from covey.core import EnvSpec
from covey.core.settings import declared_by_variant
from covey.parts import OffPolicy, OffPolicyActorCritic, QLearning

LONG_RUN = 1_000_000
_ROLLOUTS, _FEWEST_ROLLOUTS = 100, 35  # in a run
_ROLLOUT_UNIT, _SMALLEST_ROLLOUT = 256, 64  # steps
_FEW_ENVS, _EPISODES_AN_ENV, _UNSEEN_LENGTH = 8, 2, 500
_UPDATES, _CHEAP_ACTOR_CRITIC_UPDATES = 12_500, 25_000
_AGENT_STEPS, _SMALLEST_BATCH, _LARGEST_BATCH, _IMAGE_BATCH = 512, 16, 128, 32

# With many updates for each step, layer normalisation keeps values from growing on actions that replay lacks.
_WITH_REPLAY = {"layer_norm": True, "optimiser": "muon", "centre_rewards": True}
_BY_FAMILY: dict[Any, dict[str, Any]] = {
    QLearning: _WITH_REPLAY | {"lr": 2e-3, "lr_end": 0.05, "target_every": 1, "tau": 0.05, "epsilon_over": 0.2},
    OffPolicyActorCritic: _WITH_REPLAY | {"lr": 1e-3, "critic_lr": 2e-3, "tau": 0.02, "actor_every": 2},
    OffPolicy: {},
}


def rollout_steps(steps: int) -> int:
    """The largest rollout of which a run still has enough."""
    size = max(steps // _ROLLOUTS // _ROLLOUT_UNIT, 1) * _ROLLOUT_UNIT
    while size > _SMALLEST_ROLLOUT and size * _FEWEST_ROLLOUTS > steps:
        size //= 2
    return size


def fit_rollouts(algo: AlgorithmChoices, source: EnvSource, steps: int, devices: int) -> None:
    """Use fewer environments if their rollouts would be very short, or if they would hardly finish an episode."""
    envs, size, reason = algo["num_envs"], algo["rollout_steps"], "a short run has few steps to share out"
    if _is_from_preset(algo, "num_envs") and _is_from_preset(algo, "rollout_steps"):  # whose length stays
        most = min(rollout_steps(steps), OffPolicy.rollout_steps if issubclass(algo.kind, OffPolicy) else size)
        fewer = _halved(envs, most * envs / size, devices)
        if fewer < envs:
            algo.made["num_envs"] = ResolvedSetting(fewer, TASK, reason)
            algo.made["rollout_steps"] = ResolvedSetting(size * fewer // envs, TASK, reason)
    elif not (source.probe and source.probe.env.is_vector):
        length = source.profile.episode_length or (_UNSEEN_LENGTH if source.probe else 1)
        is_small = size < _ROLLOUT_UNIT and size == rollout_steps(steps)
        most = min(_FEW_ENVS if is_small else envs, steps // (_EPISODES_AN_ENV * length))
        if "num_envs" not in declared_by_variant(algo.kind):
            algo.adapt("num_envs", _halved(envs, most, devices), reason)


def fit_replay(algo: AlgorithmChoices, spec: EnvSpec, steps: int) -> None:
    """These replace a preset's values, which are for a long run. A default that the method has changed itself stays."""
    if not (family := next((kind for kind in _BY_FAMILY if issubclass(algo.kind, kind)), None)):
        return
    is_cheap = family is OffPolicyActorCritic and algo["network"] == "mlp" and not spec.has_images
    batch = min(max(2 ** round(math.log2(_AGENT_STEPS / spec.size)), _SMALLEST_BATCH), _LARGEST_BATCH)
    values = _BY_FAMILY[family] | ({"hidden": (128, 128)} if is_cheap else {})
    values["update_every"] = min(
        max(steps // (_CHEAP_ACTOR_CRITIC_UPDATES if is_cheap else _UPDATES), 1), family.update_every
    )
    values["batch_steps"] = max(min(batch, _IMAGE_BATCH) if spec.has_images else batch, 2 * algo["sequence_length"])
    if any(name in algo.made and algo.made[name].is_given for name in ("target_every", "tau")):  # they go together
        values = {name: value for name, value in values.items() if name not in ("target_every", "tau")}
    for name, value in values.items():
        is_inherited = getattr(algo.kind, name) == getattr(family, name) and name not in declared_by_variant(algo.kind)
        if is_inherited and (algo.is_open(name) or _is_from_preset(algo, name)):
            algo.made[name] = ResolvedSetting(value, TASK, "a short run must learn much from each step")


def _is_from_preset(algo: AlgorithmChoices, name: str) -> bool:
    return name in algo.made and algo.made[name].source == PRESET


def _halved(envs: int, most: float, devices: int) -> int:
    """It stays even, for self-play, and a multiple of the devices."""
    while envs > most and envs % (2 * math.lcm(2, devices)) == 0:
        envs //= 2
    return envs
