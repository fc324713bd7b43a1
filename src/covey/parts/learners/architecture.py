"""Fitting a choice of network to a task: what it needs, what follows from it, and what to tell the user."""

from typing import Any, TypeVar

from covey.core import Team
from covey.errors import InputError
from covey.parts.layers.neighbourhood import describe_neighbours
from covey.parts.layers.settings import ENTITY_NETWORKS, NETWORKS, ArchitectureSettings
from covey.parts.networks.user_network import network_class

Chosen = TypeVar("Chosen", bound=ArchitectureSettings)
_ALL_LINKS = ("can_send", "neighbours", "positions")


def adapt_architecture(settings: Chosen, team: Team) -> Chosen:
    """Refuse networks that the task cannot support, and turn off the inputs that would tie them to its sizes."""
    kinds = _kinds(settings)
    if settings.cell != "gru" and not settings.recurrent_layers():
        raise InputError(f"cell = {settings.cell} does nothing without memory. Add --algo.recurrent.")
    if (needing := kinds & {"sets", "attention"}) and not _has_entities(team):
        raise InputError(
            f"The network {min(needing)} needs entities, and this environment declares none. Name the observation's "
            "entries whose rows are entities with --entities, or use --algo.network mlp."
        )
    if "graph" in kinds and settings.graph_radius and not team.env.links.positions:
        raise InputError(
            "graph_radius needs the agents' positions, and this environment gives none. Put a 'position' in each "
            "agent's info, or on a particle task add --env.positions. Without a radius, every team-mate is heard."
        )
    if "graph" in kinds and team.env.turn_based:
        raise InputError(
            "A graph network passes messages between agents that act at once, and here they take turns. Use dial, "
            "whose messages wait for the listener's turn."
        )
    if settings.network not in NETWORKS and getattr(settings, "encoder", None):
        raise InputError("A network of your own reads the observations itself. Put the encoder inside it.")
    if settings.network == "mlp":
        return settings
    if team.has_entity_actions:
        settings = settings.with_defaults(previous_action=False)  # it has an entry for each entity
    return settings.with_defaults(agent_ids=False)


def with_critic_of_actions(settings: Chosen, team: Team) -> Chosen:
    """Return the settings with an MLP as the critic, if actions are aimed at entities.

    A critic that ignores the entities' order could not tell which of them an action is aimed at.
    """
    if not team.has_entity_actions:
        return settings
    if settings.critic_network in ENTITY_NETWORKS:
        raise InputError(
            "With actions that are aimed at entities, the critic must be an MLP. Leave critic_network out."
        )
    if settings.critic_network == "auto" and settings.network in ENTITY_NETWORKS:
        return settings.replace(critic_network="mlp")
    return settings


def reads_entities(settings: ArchitectureSettings) -> bool:
    return _kinds(settings) != {"mlp"}


def has_own_network(settings: ArchitectureSettings) -> bool:
    return not _kinds(settings) <= set(NETWORKS)


def communicates(settings: ArchitectureSettings) -> bool:
    """Whether, in the policy's network, an agent's outputs depend on other agents' inputs."""
    if settings.network in NETWORKS:
        return settings.network == "graph"
    return network_class(settings.network).communicates


def links_read(settings: ArchitectureSettings) -> tuple[str, ...]:
    if settings.network == "graph":
        return ("can_send", "positions") if settings.graph_radius else ("can_send", "neighbours")
    return _ALL_LINKS if communicates(settings) else ()


def communication_note(team: Team, radius: float = 0.0) -> str:
    """Return the note that tells the user whom each agent must hear when the policy acts."""
    whom = describe_neighbours(team, radius)
    return f"This policy needs communication when it acts: on every step, each agent hears from {whom}."


def require_silent_network(settings: ArchitectureSettings) -> None:
    """Raise `InputError` if the network passes messages of its own, for a baseline without communication."""
    if communicates(settings):
        raise InputError(
            "cut_channel is the baseline without communication, but this network passes messages of its own. "
            "Leave one out."
        )


def notes(settings: ArchitectureSettings, team: Team) -> list[str]:
    found = []
    if communicates(settings):
        found.append(communication_note(team, settings.graph_radius if settings.network == "graph" else 0))
    for role in team.roles if settings.network in ENTITY_NETWORKS and not team.has_entity_actions else ():
        counts = [kind for kind in role.observation.entities if kind.count > 1 and kind.count in role.action.choices]
        if counts:
            found.append(
                f"The network ignores the order of {counts[0].name}. If the {counts[0].count} choices of "
                f"{role.agents[0]!r} each pick one of them, say so with --entity-actions {counts[0].name}."
            )
    return found


def unused_settings(settings: ArchitectureSettings, team: Team) -> dict[str, str]:
    kinds, unused = _kinds(settings), dict[str, str]()
    if not has_own_network(settings):  # a user's network may read any setting
        if kinds == {"mlp"}:
            unused["attention_width"] = "without --algo.network sets, attention or graph"
        if kinds <= {"mlp", "sets"}:
            unused["attention_heads"] = "without --algo.network attention or graph"
        if kinds <= {"mlp", "sets"} or not _has_entities(team):
            unused["attention_layers"] = "without attention over entities"
        if "graph" not in kinds:
            unused |= dict.fromkeys(("graph_layers", "graph_radius"), "without --algo.network graph")
        if not settings.share_weights:
            unused["agent_ids"] = "without shared weights"
    elif not kinds & set(NETWORKS):
        built_in_only = ("share_weights", "agent_ids", "recurrent", "cell", "gru_layers")
        unused |= dict.fromkeys(built_in_only, "with a network of your own, unless that reads it")
    return unused


def _kinds(settings: ArchitectureSettings) -> set[Any]:
    return {settings.network, settings.network if settings.critic_network == "auto" else settings.critic_network}


def _has_entities(team: Team) -> bool:
    return any(role.observation.entities for role in team.roles)
