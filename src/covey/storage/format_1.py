"""The migration from format 1.

That format stored an algorithm as a bare name, an optimiser's moments as one vector each, and a state of its own for
each family of algorithms.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from covey.core.packing import FlatTree, Packed, split_vector
from covey.parts import LearnerState
from covey.storage.files import Arrays
from covey.storage.trees import Child, named_leaves, named_nodes, unpacked_shapes
from covey.user_code.origins import BUILT_IN, UNKNOWN

# Any other algorithm in a run of that release was the user's.
_BUILT_IN_NAMES = (
    *("ippo", "mappo", "iac", "snac", "seac", "iddpg", "maddpg", "matd3"),
    *("iql", "vdn", "qmix", "cw-qmix", "ow-qmix", "rial", "dial", "mfq", "mfac"),
    *("chaser", "evader", "rusher", "random"),
)
# A vector of moments followed the order of the fields of that release's classes, which agree with this one order.
_FIELD_ORDER = (
    *("network", "log_stds", "utilities", "mixer", "critic", "summarise", "judge"),
    *("encoder", "shared", "identity", "layers", "grus", "head"),
    *("encode", "first_weights", "first_bias", "second_weights", "joint", "value"),
    *("towers", "vector", "project", "recur", "weight", "bias", "count", "mean", "variance"),
)

# Within a built-in algorithm's state: how an array's name started, and how it starts now. The first match counts.
_RENAMED = (
    ("optimisers/0", "optimisers/actor"),
    ("optimisers/1", "optimisers/critic"),
    ("optimiser", "optimisers/all"),
    ("(weights|target)/0", r"\1"),
    ("(weights|target)/(?:1|critics)", r"\1/critic"),
    ("(returns|hidden|target_memory|moments)", r"statistics/\1"),
    ("replay/rows/choices", "replay/rows/actions/discrete"),
    ("replay/rows/hidden/0", "replay/rows/hidden"),
    ("replay/rows/hidden/1", "replay/rows/critic_hidden"),
    ("replay/rows/member", "replay/rows/extras"),
    ("replay/rows/rival_moves", "replay/rows/rival_actions"),
    ("replay/rows/previous", "replay/rows/previous_actions"),
    ("window/rows/(steps|actions)", r"window/\1"),
    ("window/rows/extras/log_prob", "window/log_probs"),
    ("window/rows/extras/previous", "window/previous_actions"),
    ("window/rows", "window/targets"),
    ("window/actor_hidden", "window/hidden"),
)
# These were stored whether or not the run's settings had a use for them.
_OPTIONAL = ("scale/", "statistics/hidden/", "window/targets/borrowed", "rollouts")


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    players = config.get("algorithm", {})
    named = players if isinstance(players, dict) else {"all": players}
    # A frozen team is named by a path, and has its origin in the policy file.
    algorithms = {team: name for team, name in named.items() if not {"/", "\\"} & set(str(name))}
    return config | {"origins": {team: _origin(name) for team, name in algorithms.items()}}


def migrate_policy(about: dict[str, Any]) -> dict[str, Any]:
    teams = [
        team
        | {"origin": _origin(team["algorithm"]), "encoder": UNKNOWN if team["own_encoder"] else None, "member": None}
        for team in about["teams"]
    ]
    environment = about["environment"] | {"digest": None, "entities": [], "entity_actions": ""}
    return about | {"teams": teams, "environment": environment}


def migrate_arrays(arrays: Arrays, template: Any, prefix: str) -> Arrays:
    """An array that does not fit the `template` is left as it is, for the reader to report."""
    arrays, wanted = dict(arrays), named_leaves(template, prefix)
    for place, state in named_nodes(template, prefix, LearnerState).items():
        own = {
            name.removeprefix(f"{place}/"): arrays.pop(name) for name in list(arrays) if name.startswith(f"{place}/")
        }
        arrays |= {f"{place}/{name}": array for name, array in _driver_state(own, state).items()}
    for name, leaf in wanted.items():
        if isinstance(leaf, FlatTree) and name in arrays:
            _split_moments(arrays, name, leaf)
        elif name.endswith("/member") and name.removesuffix("/member") in arrays:  # it was a policy's whole memory
            arrays[name] = arrays.pop(name.removesuffix("/member"))
    return arrays


def _origin(name: str) -> str:
    return BUILT_IN if name in _BUILT_IN_NAMES else UNKNOWN


def _driver_state(old: Arrays, state: LearnerState) -> Arrays:
    """From the state of one of the families to a `LearnerState`. Names are relative to the state."""
    wanted = {name.removeprefix("/"): leaf for name, leaf in named_leaves(state, "").items()}
    new = {_renamed(name): array for name, array in old.items()}
    # The critic's hidden state was the last of those carried between rollouts. SEAC's covers further copies of the
    # environments, after the real ones.
    if (
        carried := [name for name in sorted(new) if name.startswith("statistics/hidden/")]
    ) and "critic_hidden" in wanted:
        new["critic_hidden"] = new[carried[-1]][: wanted["critic_hidden"].shape[0]]
    for name in new.keys() & {"window/hidden", "window/critic_hidden"}:
        new[name] = new[name][:, :, None]  # a time axis
    if (discrete := new.get("replay/rows/actions/discrete")) is not None:
        new["replay/rows/actions/continuous"] = np.zeros((*discrete.shape[:-1], 0), np.float32)
    team = state.team
    if "replay/rows/moves" in new and new["replay/rows/moves"].shape[-1] == team.action_size + 1:
        # The MADDPG family kept its actions as one-hot heads, the vector, and a flag.
        heads, continuous = np.split(new.pop("replay/rows/moves")[..., :-1], [team.heads * team.choices], -1)
        choices = heads.reshape(*heads.shape[:-1], team.heads, team.choices).argmax(-1)
        new |= {"replay/rows/actions/discrete": choices.astype(np.int32), "replay/rows/actions/continuous": continuous}
    return {name: array for name, array in new.items() if name in wanted or not name.startswith(_OPTIONAL)}


def _renamed(name: str) -> str:
    for old, new in _RENAMED:
        if match := re.match(f"{old}(?=/|$)", name):
            return match.expand(new) + name[match.end() :]
    return name


def _split_moments(arrays: Arrays, name: str, moments: FlatTree) -> None:
    """Replace a vector of moments with an array for each weight."""
    weights = dict(_in_field_order(moments, name))
    shapes = tuple(like.shape[moments.vector.ndim - 1 :] for like in weights.values())
    if sum(like.size for like in weights.values()) == arrays[name].size:
        arrays.update(zip(weights, split_vector(arrays.pop(name), shapes), strict=True))


def _in_field_order(packed: Packed, prefix: str) -> Iterator[tuple[str, Any]]:
    """The arrays that a packed tree is stored as. Sequences, dicts and users' classes keep the order that they have."""
    ranks = {name: rank for rank, name in enumerate(_FIELD_ORDER)}

    def rank(child: Child) -> int:
        return ranks.get(child.name, -1) if child.declared else len(ranks)

    for name, leaf in named_leaves(unpacked_shapes(packed), prefix, rank).items():
        yield from _in_field_order(leaf, name) if isinstance(leaf, Packed) else [(name, leaf)]
