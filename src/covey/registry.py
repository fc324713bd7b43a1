"""The names of the algorithms, the scripts and the built-in tasks. Each is imported only when it is used."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from covey.core.errors import InputError, unknown
from covey.core.origins import BUILT_IN, FIRST_BUILT_IN_NAMES, UNKNOWN, is_built_in, origin_of
from covey.core.settings import plain_key

if TYPE_CHECKING:
    from covey.core.algorithm import Algorithm
    from covey.core.wrapper import TaskWrapper
    from covey.envs.tasks.task import Task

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
WRAPPERS = {"battle": "battle.wrapper.BattleWrapper"}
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


def normalised_name(name: str) -> str:
    return plain_key(name.strip()).replace("_", "-")


def algorithm_class(name: str) -> type[Algorithm[Any]]:
    """A built-in algorithm or script, or one that the program has defined. A name causes no other import.

    The program's own class wins over a built-in one that took its name after the first release.
    """
    own = [] if normalised_name(name) in FIRST_BUILT_IN_NAMES else _own_algorithms(name)
    if found := next(iter(own), None) or built_in_algorithm(name):
        return found
    raise unknown("algorithm", name, [*ALGORITHMS, *SCRIPTS, "random"], "For one of your own, import its class first.")


def stored_algorithm_class(name: str, origin: str) -> type[Algorithm[Any]]:
    """The class that a run was trained with. A built-in class never stands in for a user's, nor the other way round."""
    if origin == BUILT_IN:
        if found := built_in_algorithm(name):
            return found
        raise InputError(f"The run was trained with {name!r}, which this Covey does not have. Upgrade Covey.")
    own = _own_algorithms(name)
    if not own:
        where = "" if origin == UNKNOWN else f" ({origin})"
        raise InputError(
            f"Unknown algorithm {name!r}: the run was trained with a class of your own{where}. Import it first."
        )
    return next((kind for kind in own if origin_of(kind) == origin), own[0])


def built_in_algorithm(name: str) -> type[Algorithm[Any]] | None:
    for package, names in (("algorithms", ALGORITHMS | {"random": "fixed.Random"}), ("envs.tasks", SCRIPTS)):
        if normalised_name(name) in names:
            found: type[Algorithm[Any]] = _load(package, names[normalised_name(name)])
            return found
    return None


def _own_algorithms(name: str) -> list[type[Algorithm[Any]]]:
    """The program's classes of this name, the latest definition first, as a notebook would expect."""
    from covey.core.algorithm import Algorithm

    found, pending = [], Algorithm.__subclasses__()
    while pending:
        kind = pending.pop()
        if vars(kind).get("name") == name and not is_built_in(kind):
            found.append(kind)
        pending += kind.__subclasses__()
    return found


def task_class(name: str) -> type[Task]:
    if normalised_name(name) not in TASKS:
        raise unknown("task", name, TASKS, "For your own environment, give file.py:factory or package.module:factory.")
    task: type[Task] = _load("envs.tasks", TASKS[normalised_name(name)])
    return task


def make_wrapper(about: Mapping[str, Any] | None) -> TaskWrapper | None:
    """From a name and arguments, as a policy file holds them."""
    return (
        _load("envs.tasks", WRAPPERS[about["name"]])(**{k: v for k, v in about.items() if k != "name"})
        if about
        else None
    )


def _load(package: str, path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"covey.{package}.{module}"), name)
