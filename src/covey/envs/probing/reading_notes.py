"""Telling the user what the probe took for a mask, a state or an agent, and where it departs from the declarations."""

from covey.envs.apis.aec import TurnGame
from covey.envs.apis.division import possible_team_size
from covey.envs.apis.game import Game
from covey.envs.apis.mask_methods import mask_methods
from covey.envs.probing.detectors import named_like_state
from covey.envs.spaces.codecs import ObservationCodec
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.mask_names import MASK_KEY, PYMARL_KEY
from covey.errors import first_few


def reading_notes(game: Game, adapter: Adapter) -> list[str]:
    traits, notes = game.traits, []
    agents = game.possible_agents() if traits.observed_spaces else []
    with_shapes = [agent for agent in agents if hasattr(game.declared_spaces(agent)[0], "shape")]
    if misdeclared := [agent for agent in with_shapes if isinstance(game.spaces(agent)[0], dict)]:
        declared, found = game.declared_spaces(misdeclared[0])[0], ObservationCodec(game.spaces(misdeclared[0])[0])
        notes.append(
            f"The observations of {first_few(list(map(repr, misdeclared)))} do not follow the declared space, "
            f"{declared!r:.80}. They are read as they come, as {found.spec}."
        )
    if traits.takes_turns and isinstance(game.innermost, TurnGame):
        notes.append(
            "The metadata says is_parallelizable, but the agents do not all move at once, so the game is played in "
            "turns."
        )
    elif traits.takes_turns:
        notes.append("Some steps have no observation for an agent that is still there. It then waits, with no action.")
    if traits.state_entry not in ("auto", "none"):
        notes.append(
            f"The observations' entry {traits.state_entry!r} is the global state, which only a critic sees. If the "
            "agents may see it too, use --state-entry none."
        )
    elif traits.state_entry == "auto" and (entry := max(map(named_like_state, adapter.observation_spaces))):
        notes.append(
            f"Each agent sees the entry {entry!r} of its observation. If only a critic may see it, use --state-entry "
            f"{entry}."
        )
    if traits.counted_actions:
        action = traits.counted_actions[0]
        form = "a one-hot vector" if "one_hot" in action else "an index"
        form = f"a vector from {action['low'][0]:g} to {action['high'][0]:g}" if "low" in action else form
        notes.append(f"The environment declares no action_space. Its step() is given {form} for each agent.")
    notes += _on_division(game, adapter) + _on_masks(game, adapter)
    if traits.respawns:
        notes.append("An agent plays on after its termination flag, so a flag counts only once the agent has left.")
    return notes


def _on_division(game: Game, adapter: Adapter) -> list[str]:
    if (joint := game.traits.joint) is None:
        is_alone = adapter.spec.size == 1 and game.traits.split_agents and game.innermost.numbers_agents
        if is_alone and (agents := possible_team_size(adapter.observation_spaces[0], adapter.action_spaces[0])):
            return [f"One agent takes the whole action. To divide it among {agents} agents, set num_agents = {agents}."]
        return []
    if game.traits.counted_actions:
        return []
    names = "" if joint.names == tuple(game.possible_agents()) else f", in the order {list(joint.names)!r:.80}"
    action = "its own part of the action" if not joint.form else "an action from the declared space"
    if joint.observation_of(0) == joint.observation:
        view = "the whole observation. To give each its own, declare a Tuple with an entry for each agent"
    else:
        view = "only its own row or entry of the observation. To show each the whole of it, flatten it"
    return [f"There are {joint.agents} agents{names}. Each takes {action}, and sees {view}."]


def _on_masks(game: Game, adapter: Adapter) -> list[str]:
    notes, traits = [], game.traits
    methods = {method.key: method.name for method in reversed(mask_methods(game.env, traits))}
    for key in adapter.masks.keys:
        if key in methods and adapter.masks.in_infos and not (key == PYMARL_KEY and game.kind.startswith("PyMARL")):
            notes.append(f"The action masks are read from the environment's {methods[key]!r}.")
        elif key not in (MASK_KEY, PYMARL_KEY):
            place = "infos" if adapter.masks.in_infos else "observations"
            notes.append(f"The action masks are read from the {place}' entry {key!r}.")
    return notes + [
        f"{name!r} is not used as an action mask, because it does not fit the action space or seems to be for "
        f"something else. To give masks, put a flag for each action under {MASK_KEY!r}."
        for name in traits.not_masks
    ]
