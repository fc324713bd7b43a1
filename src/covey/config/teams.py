"""Who plays which agents: reading the ALGO argument, and matching it to an environment's sides."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from covey.config.environments import EnvSource
from covey.core.algorithm import Algorithm, EncoderFactory
from covey.core.errors import InputError, unknown
from covey.core.specs import EnvSpec
from covey.core.team import Team
from covey.core.user_code import names_code
from covey.envs.spaces.naming import default_sides
from covey.policies.trained import TrainedPolicy, load_with_imports
from covey.registry import ALGORITHMS, SCRIPTS, algorithm_class, normalised_name

Player: TypeAlias = str | os.PathLike[str] | Algorithm[Any] | TrainedPolicy
Players: TypeAlias = Player | Mapping[str, Player]

_MOST_LONE_SIDES = 10


def by_side(players: Players) -> dict[str, Player] | None:
    """The players by side, from a mapping or from `a=x,b=y`; None for one player of all agents."""
    if isinstance(players, Mapping):
        return dict(players)
    if not isinstance(players, str) or "=" not in players or Path(players.partition("@")[0]).exists():
        return None
    pairs = [entry.partition("=")[::2] for entry in re.split(r",(?=[^,=/]+=)", players)]
    sides: dict[str, Player] = {side.strip(): player.strip() for side, player in pairs}
    if len(sides) < len(pairs) or not all(sides.values()):
        raise InputError(f"Cannot read {players!r}. Give each team once, as in adversary=mappo,agent=random.")
    return sides


def is_saved(player: Player) -> bool:
    """Whether it means a stored policy. An algorithm's name wins over a folder of that name."""
    if not isinstance(player, str):
        return not isinstance(player, Algorithm | type)
    is_name = normalised_name(player) in (*ALGORITHMS, *SCRIPTS, "random") or is_code(player)
    return not is_name and bool(re.search(r"[/\\@]", player) or Path(player).exists())


def is_code(player: object) -> bool:
    """Whether it names a class of the user's. A run folder wins, however oddly it is named."""
    return isinstance(player, str) and names_code(player) and not Path(player).is_dir()


def as_script(player: Player) -> Algorithm[Any] | None:
    """Random play or a script, if `player` means one."""
    if is_saved(player):
        return None
    try:
        kind = algorithm_class(player) if isinstance(player, str) else player
    except InputError:
        if is_code(player):
            raise
        return None  # a run that is not there, of which loading it will say more
    rule = kind() if isinstance(kind, type) else kind
    return rule if isinstance(rule, Algorithm) and not rule.learns else None


def as_policy(player: Player, encoder: EncoderFactory | None = None) -> TrainedPolicy:
    if isinstance(player, TrainedPolicy):
        return player
    if not isinstance(player, str | os.PathLike) or is_code(player):
        raise InputError(f"Expected a run folder or a loaded policy, but got {player!r:.60}.")
    return load_with_imports(player, encoder)


def opposed_sides(source: EnvSource) -> tuple[str, ...]:
    """`--teams` for a game whose rewards cancel, so that its return is not shown as 0. For any other, nothing."""
    agents = source.spec.agents
    if not source.is_zero_sum or len(source.spec.sides) > 1 or not all(re.fullmatch(r"[\w. -]+", a) for a in agents):
        return ()
    names = tuple(side.name for side in default_sides(agents))
    return names if len(names) > 1 else agents if len(agents) <= _MOST_LONE_SIDES else ()


def advice_for_opponents(spec: EnvSpec) -> str:
    teams = ",".join(f"{side.name}=mappo" for side in spec.sides)
    self_play = "one policy against its past selves with --self-play, or " if len(spec.sides) == 2 else ""
    return (
        f"The rewards cancel, so each side's return is shown apart. Train {self_play}a policy for each side, as in "
        f"{teams}. --teams says who is on which side."
    )


def split_into_teams(source: EnvSource, names: Mapping[str, object] | None) -> tuple[EnvSource, list[Team]]:
    """One team of everybody, or one for each side. The sides must then be exactly `names`."""
    if names is None:
        return source, [Team.of(source.spec)]
    if len(source.spec.sides) == 1 and not source.settings.teams:
        source = source.with_sides(default_sides(source.spec.agents))
    sides = [side.name for side in source.spec.sides]
    for name in names.keys() - sides:
        raise unknown("team", name, sides, "To divide the agents differently, use --teams.")
    for name in set(sides) - names.keys():
        raise InputError(f"Nobody plays team {name!r}. Add {name}=ALGO, {name}=random or {name}=RUN.")
    return source, [Team.of(source.spec, side.name, side.agents) for side in source.spec.sides]
