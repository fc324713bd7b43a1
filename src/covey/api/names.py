"""The names of the algorithms, the scripts and the built-in tasks. Each is imported only when it is used."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from covey.core.errors import unknown
from covey.core.settings import plain_key

if TYPE_CHECKING:
    from covey.core.algorithm import Algorithm
    from covey.core.lens import Lens
    from covey.envs.task import Task

ALGORITHMS = {
    "ippo": "actor_critic.IPPO",
    "mappo": "actor_critic.MAPPO",
    "iac": "actor_critic.IAC",
    "snac": "actor_critic.SNAC",
    "seac": "actor_critic.SEAC",
    "iddpg": "ddpg.IDDPG",
    "maddpg": "ddpg.MADDPG",
    "matd3": "ddpg.MATD3",
    "iql": "value_factorisation.IQL",
    "vdn": "value_factorisation.VDN",
    "qmix": "value_factorisation.QMIX",
    "cw-qmix": "value_factorisation.CWQMIX",
    "ow-qmix": "value_factorisation.OWQMIX",
    "rial": "communication.RIAL",
    "dial": "communication.DIAL",
    "mfq": "mean_field.MFQ",
    "mfac": "mean_field.MFAC",
}
SCRIPTS = {"chaser": "particles.scripts.Chaser", "evader": "particles.scripts.Evader", "rusher": "battle.rusher.Rusher"}
LENSES = {"battle": "battle.lens.BattleLens"}
TASKS = {
    "spread": "particles.cooperative.Spread",
    "speaker-listener": "particles.cooperative.SpeakerListener",
    "reference": "particles.cooperative.Reference",
    "tag": "particles.competitive.Tag",
    "adversary": "particles.competitive.Adversary",
    "push": "particles.competitive.Push",
    "matrix": "games.Matrix",
    "two-step": "games.TwoStep",
    "stag-hunt": "stag_hunt.StagHunt",
    "switch": "switch.Switch",
    "colour-digit": "digits.ColourDigit",
    "multi-step-digits": "digits.MultiStepDigits",
    "battle": "battle.task.Battle",
    "gaussian-squeeze": "crowds.GaussianSqueeze",
    "ising": "crowds.Ising",
}


def tidy(name: str) -> str:
    return plain_key(name.strip()).replace("_", "-")


def algorithm_class(name: str) -> type[Algorithm[Any]]:
    """A built-in algorithm or script, or one that the program has defined. A name causes no other import."""
    from covey.algorithms.fixed import Random
    from covey.core.algorithm import Algorithm

    for package, names in (("algorithms", ALGORITHMS), ("envs", SCRIPTS)):
        if tidy(name) in names:
            built_in: type[Algorithm[Any]] = _load(package, names[tidy(name)])
            return built_in
    if tidy(name) == Random.name:
        return Random
    pending = Algorithm.__subclasses__()
    while pending:
        found = pending.pop()  # the latest definition wins, as a notebook would expect
        if vars(found).get("name") == name:
            return found
        pending += found.__subclasses__()
    raise unknown("algorithm", name, [*ALGORITHMS, *SCRIPTS, "random"], "For one of your own, import its class first.")


def task_class(name: str) -> type[Task]:
    if tidy(name) not in TASKS:
        raise unknown("task", name, TASKS, "For your own environment, give file.py:factory or package.module:factory.")
    task: type[Task] = _load("envs", TASKS[tidy(name)])
    return task


def make_lens(about: Mapping[str, Any] | None) -> Lens | None:
    """From a name and arguments, as a policy file holds them."""
    return _load("envs", LENSES[about["name"]])(**{k: v for k, v in about.items() if k != "name"}) if about else None


def _load(package: str, path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"covey.{package}.{module}"), name)
