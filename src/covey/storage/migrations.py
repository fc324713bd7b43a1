"""How what an earlier release stored becomes what this one reads.

Files are migrated in memory as they are read, and never rewritten. Each file states its own format, because a run that
was resumed by a later release holds files of both.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from covey.core.origins import BUILT_IN, FIRST_BUILT_IN_NAMES, UNKNOWN
from covey.core.packing import FlatTree, Packed, split_vector
from covey.storage.files import FORMAT, Arrays
from covey.storage.trees import Child, named_leaves, unpacked_shapes

# The settings that were added after the first release, by the class that declares them, each with the value that gives
# the behaviour from before it existed. A run records every setting, so one that lacks such a setting is older than it,
# and takes this value in place of the default.
LATER_SETTINGS: dict[str, dict[str, Any]] = {}


class Migration(NamedTuple):
    """One step, from a format to the next."""

    config: Callable[[dict[str, Any]], dict[str, Any]]  # a run's settings, from config.toml or from a checkpoint
    policy: Callable[[dict[str, Any]], dict[str, Any]]  # a policy file's metadata
    arrays: Callable[[Arrays, Any, str], Arrays]  # takes the arrays, the tree that they are to fill, and its prefix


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


def with_later_settings(kind: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored values of a class of settings, with those that did not exist when they were stored."""
    values: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("covey."):
            values |= LATER_SETTINGS.get(base.__name__, {})
    return values | dict(stored)


def _steps_from(number: int) -> list[Migration]:
    return [MIGRATIONS[older] for older in range(number, FORMAT)]


# From format 1, which stored an algorithm as a bare name, and an optimiser's moments as one vector each.

# That vector followed the order of the fields of the release's classes, which agree with this one order.
_FORMAT_1_ORDER = (
    *("network", "log_stds", "utilities", "mixer", "summarise", "judge"),
    *("encoder", "shared", "identity", "layers", "grus", "head"),
    *("encode", "first_weights", "first_bias", "second_weights", "joint", "value"),
    *("towers", "vector", "project", "recur", "weight", "bias", "count", "mean", "variance"),
)


def _format_1_origin(name: str) -> str:
    return BUILT_IN if name in FIRST_BUILT_IN_NAMES else UNKNOWN


def _add_config_origins(config: dict[str, Any]) -> dict[str, Any]:
    players = config.get("algorithm", {})
    named = players if isinstance(players, dict) else {"all": players}
    # A frozen team is named by a path, and has its origin in the policy file.
    algorithms = {team: name for team, name in named.items() if not {"/", "\\"} & set(str(name))}
    return config | {"origins": {team: _format_1_origin(name) for team, name in algorithms.items()}}


def _add_policy_origins(about: dict[str, Any]) -> dict[str, Any]:
    teams = [team | {"origin": _format_1_origin(team["algorithm"]), "member": None} for team in about["teams"]]
    return about | {"teams": teams, "environment": about["environment"] | {"digest": None}}


def _split_moments(arrays: Arrays, template: Any, prefix: str) -> Arrays:
    """Cut each vector of moments into an array for each weight. One that does not fit is left for the reader."""
    arrays = dict(arrays)
    for name, leaf in named_leaves(template, prefix).items():
        if isinstance(leaf, FlatTree) and name in arrays:
            weights = dict(_in_format_1_order(leaf, name))
            shapes = tuple(like.shape[leaf.vector.ndim - 1 :] for like in weights.values())
            if sum(like.size for like in weights.values()) == arrays[name].size:
                arrays |= dict(zip(weights, split_vector(arrays.pop(name), shapes), strict=True))
    return arrays


def _in_format_1_order(packed: Packed, prefix: str) -> Iterator[tuple[str, Any]]:
    """The arrays that a packed tree is stored as. Sequences, dicts and users' classes keep the order that they have."""
    ranks = {name: rank for rank, name in enumerate(_FORMAT_1_ORDER)}

    def rank(child: Child) -> int:
        return ranks.get(child.name, -1) if child.declared else len(ranks)

    for name, leaf in named_leaves(unpacked_shapes(packed), prefix, rank).items():
        yield from _in_format_1_order(leaf, name) if isinstance(leaf, Packed) else [(name, leaf)]


MIGRATIONS = {1: Migration(_add_config_origins, _add_policy_origins, _split_moments)}
