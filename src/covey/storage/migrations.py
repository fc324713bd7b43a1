"""How what an earlier release stored becomes what this one reads.

Files are migrated in memory as they are read, and never rewritten. Each file states its own format, because a run that
was resumed by a later release holds files of both.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from covey.core import Settings
from covey.storage import format_1
from covey.storage.files import FORMAT, Arrays
from covey.storage.trees import named_leaves

# The settings that were added after the first release, by the class that declares them, each with the value that gives
# the behaviour from before it existed. A run records every setting, so one that lacks such a setting is older than it,
# and takes this value in place of the default.
LATER_SETTINGS: dict[str, dict[str, Any]] = {
    "EnvSettings": {
        "entities": (),
        "entity_actions": "",
        "shaping": "none",
        "observe_waiting": True,
        "keep_dead": False,
        "assume": (),
        "state_entry": "none",
        "mask_entry": "none",
        "join_states": False,
        "split_agents": False,
        "train_on": (),
        "curriculum": (),
    },
    "RunSettings": {
        "encoder": "",
        "final_episodes": 0,
        "devices": 1,
        "data": "",
        "allow_other_env": False,
        "observe_seat": False,
        "test_on": (),
        "baseline": "",
        "metric": "return",
        "limit": (),
        "offline": False,
        "overlap": False,
        "random_partners": False,
    },
    "ArchitectureSettings": {
        "network": "mlp",
        "critic_network": "auto",
        "cell": "gru",
        "attention_width": 32,
        "attention_heads": 4,
        "attention_layers": 1,
        "graph_layers": 2,
        "graph_radius": 0.0,
    },
    "OffPolicy": {"centre_rewards": False, "logs_per_step": 0, "conservatism": 0.0},
    "MixerSettings": {"mixer": "monotonic"},
    "DDPG": {"recurrent": False, "previous_action": False, "sequence_length": 1, "reward_clip": 0.0},
    "DeterministicActorCritic": {"straight_through": True},
    "ActorCritic": {
        "root_values": False,
        "entropy_power": 1.0,
        "entropy_target": 0.0,
        "episodic_gamma": 0.0,
        "barrier_coef": 0.0,
        "kl_coef": 0.0,
        "magnet_coef": 0.0,
        "magnet_rate": 0.01,
    },
    "PPO": {"share_trunk": False, "average_lr": 0.0, "deadline": 0},
    "SEAC": {"largest_ratio": 0.0},
    "TeamNoiseSettings": {"team_noise_end": 1.0},
    "MFQ": {"mean_action": "previous", "iterations": 0, "munchausen": 0.0},
    "MFAC": {"action_critic": False},
    "ParticleTask": {"positions": False},
}

# The settings that a release stored, and that the classes which declared them no longer offer.
REMOVED_SETTINGS: dict[str, tuple[str, ...]] = {
    "ActorCritic": ("bootstrap_moments", "clip_final_values"),
    "SEAC": ("share_weights", "agent_ids"),
}


class Migration(NamedTuple):
    """One step, from a format to the next."""

    config: Callable[[dict[str, Any]], dict[str, Any]]  # a run's settings, from config.toml or from a checkpoint
    policy: Callable[[dict[str, Any]], dict[str, Any]]  # a policy file's metadata
    arrays: Callable[[Arrays, Any, str], Arrays]  # takes the arrays, the tree that they are to fill, and its prefix


def _without_data_digest(config: dict[str, Any]) -> dict[str, Any]:
    """Format 2 took the digest of a clone's data from the sizes of its files, so it cannot be compared with today's."""
    if not isinstance(digests := config.get("digests"), dict):
        return config
    return config | {"digests": {what: digest for what, digest in digests.items() if what != "data"}}


def _with_later_arrays(arrays: Arrays, template: Any, prefix: str) -> Arrays:
    """Zeros for what a checkpoint of format 2 lacks.

    Its learners' values are of the rewards as they are, and a `RewardOffset` of zeros leaves them so. SMAX with two
    armies had one metric `won` in place of one for each, and that is 0 until an episode is over. Its past versions
    in self-play have no results, and so are all met equally often at first.
    """
    wanted = {name: like for name, like in named_leaves(template, prefix).items() if name not in arrays}
    by_army = [name for name in wanted if name.endswith(("/won/ally", "/won/enemy"))]
    added = [*by_army, *(name for name in wanted if "/reward_offset/" in name or "/league_results/" in name)]
    replaced = {name.rpartition("/")[0] for name in by_army}
    kept = {name: array for name, array in arrays.items() if name not in replaced}
    return kept | {name: np.zeros(wanted[name].shape, wanted[name].dtype) for name in added}


MIGRATIONS = {
    1: Migration(format_1.migrate_config, format_1.migrate_policy, format_1.migrate_arrays),
    2: Migration(_without_data_digest, dict, _with_later_arrays),
}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    for step in _steps_from(config["format"]):
        config = step.config(config)
    return config | {"format": FORMAT}


def migrate_policy(about: dict[str, Any]) -> dict[str, Any]:
    """Its format number stays, since `migrate_arrays` still needs it."""
    for step in _steps_from(about["format"]):
        about = step.policy(about)
    return about


def migrate_arrays(arrays: Arrays, number: int, template: Any, prefix: str) -> Arrays:
    for step in _steps_from(number):
        arrays = step.arrays(arrays, template, prefix)
    return arrays


def migrate_ledger(ledger: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's `RunStatistics`. A run from before the choice of sampled play existed has not made it."""
    counts = {"episode_length": 0.0, "other_steps": 0, "simulator_steps": ledger["steps"]}
    return {"samples": False, "evidence": None, "best_excess": 0.0, **counts, **ledger}


def with_missing_masks(arrays: Arrays, wanted: Mapping[str, Any]) -> Arrays:
    """The first release played Hanabi without its masks, so such a checkpoint has none. All was legal in its steps."""
    missing = {name: like for name, like in wanted.items() if name.endswith("/mask") and name not in arrays}
    return arrays | {name: np.ones(like.shape, like.dtype) for name, like in missing.items()}


def with_later_settings(kind: type[Settings], stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored values of a class of settings, with those that were added since, and without those that have gone."""
    ours = [base.__name__ for base in reversed(kind.__mro__) if base.__module__.startswith("covey.")]
    later = {name: value for base in ours for name, value in LATER_SETTINGS.get(base, {}).items()}
    removed = {name for base in ours for name in REMOVED_SETTINGS.get(base, ())} - kind.options().keys()
    kept = {name: value for name, value in stored.items() if name not in removed}
    return {name: value for name, value in later.items() if name in kind.options()} | kept


def _steps_from(number: int) -> list[Migration]:
    return [MIGRATIONS[older] for older in range(number, FORMAT)]
