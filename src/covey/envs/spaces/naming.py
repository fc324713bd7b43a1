"""From an environment's agent ids to names, roles and sides."""

import contextlib
import fnmatch
import json
import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from covey.core.specs import EnvSpec, Roster, Side
from covey.errors import InputError, unknown


def agent_name(agent: Hashable) -> str | None:
    """A name that is the same in every process, or None for an object known only by its address."""
    if isinstance(agent, str):
        return str.__str__(agent)
    if isinstance(agent, np.generic):
        return str(agent.item())
    if isinstance(agent, tuple | frozenset):
        parts = [agent_name(part) for part in agent]
        named = [part for part in parts if part is not None]
        return f"({', '.join(named if isinstance(agent, tuple) else sorted(named))})" if named == parts else None
    return None if re.search(r" at 0x[0-9a-fA-F]+", str(agent)) else str(agent)


def anonymous_name(position: int) -> str:
    return f"#{position}"


def agent_names(agents: Iterable[Hashable]) -> dict[Hashable, str]:
    names: dict[Hashable, str] = {}
    anonymous = 0
    for agent in agents:
        name = agent_name(agent)
        names[agent] = anonymous_name(anonymous) if name is None else name
        anonymous += name is None
    if len(set(names.values())) < len(names):
        raise InputError(f"Two of the agent ids {list(names)} read the same as text. Rename one of them.")
    return names


def prefix(agent: Hashable) -> str:
    """`red` for `red_3`, `red3` or `red_leader`. Ids that are not text all have the prefix `agent`."""
    if not isinstance(agent, str):
        return "agent"
    return re.sub(r"[_\- ]?\d+([_\-]\d+)*$|_[^_]*$", "", agent, count=1) or "agent"


def sides_from_patterns(entries: Sequence[str], agents: Sequence[str]) -> tuple[Side, ...]:
    """Read `--teams`: each entry is a prefix, an agent, or NAME=PATTERN,PATTERN with shell wildcards.

    An entry in JSON, `{"NAME": ["AGENT", "AGENT"]}`, takes its names exactly, whatever characters they have.
    """
    is_divided = any("=" in entry or entry.startswith('{"') for entry in entries)
    sides = [_side(entry, agents) for entry in (entries if is_divided else ",".join(entries).split(","))]
    if len({side.name for side in sides}) < len(sides):
        raise InputError("--teams gives two teams the same name. Name each once.")
    for agent in agents:
        if (count := sum(agent in side.agents for side in sides)) != 1:
            raise InputError(f"--teams must put every agent in exactly one team, but {agent!r} is in {count}.")
    return tuple(sides)


def _side(entry: str, agents: Sequence[str]) -> Side:
    if is_exact := entry.startswith('{"'):
        try:
            ((name, patterns),) = ((key, list(names)) for key, names in json.loads(entry).items())
        except (ValueError, TypeError):
            raise InputError(f'Cannot read {entry!r} in --teams. Write it as {{"NAME": ["AGENT", "AGENT"]}}.') from None
    else:
        name, _, listed = entry.partition("=")
        patterns = re.split(r",(?![^(]*\))", listed or name)
    members: set[str] = set()
    for pattern in patterns:
        matched = {a for a in agents if a == pattern or (not is_exact and _matches(a, pattern))}
        if not matched:
            raise unknown("agent or prefix in --teams", pattern, [*dict.fromkeys(map(prefix, agents)), *agents[:20]])
        members |= matched
    return Side(name, tuple(agent for agent in agents if agent in members))


def _matches(agent: str, pattern: str) -> bool:
    return pattern == prefix(agent) or fnmatch.fnmatchcase(agent, pattern)


def as_patterns(sides: Iterable[Side]) -> tuple[str, ...]:
    """The inverse of `sides_from_patterns`."""
    sides = tuple(sides)
    plain = tuple(f"{side.name}={','.join(side.agents)}" for side in sides)
    with contextlib.suppress(InputError):
        found = sides_from_patterns(plain, [agent for side in sides for agent in side.agents])
        if found == sides:
            return plain
    return tuple(json.dumps({side.name: side.agents}) for side in sides)


def default_sides(agents: Sequence[str]) -> tuple[Side, ...]:
    """One each for exactly two agents, and otherwise one for each name prefix."""
    prefixes = [prefix(agent) for agent in agents]
    names = list(agents) if len(agents) == 2 and prefixes[0] == prefixes[1] else prefixes
    return tuple(
        Side(n, tuple(a for a, own in zip(agents, names, strict=True) if own == n)) for n in dict.fromkeys(names)
    )


def sides_like(old: EnvSpec, new: Roster) -> tuple[Side, ...] | None:
    """`old`'s sides, with each agent that it lacks on the side of its role. None if a role is new too."""
    homes = {agent: side.name for side in old.sides for agent in side.agents}
    by_role = {role.name: homes[role.agents[0]] for role in old.roles}
    found = {agent: homes.get(agent, by_role.get(role.name)) for role in new.roles for agent in role.agents}
    sides = tuple(Side(side.name, tuple(a for a in found if found[a] == side.name)) for side in old.sides)
    return sides if None not in found.values() and all(side.agents for side in sides) else None
