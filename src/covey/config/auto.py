"""`auto`: the choice of a method, from the task's profile, the budget and the other settings, and from nothing else."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from covey.algorithms.ppo import MAPPO
from covey.config.environments.source import EnvSource
from covey.config.self_play import fixed_opponent
from covey.config.settings.defaults import suits_sets
from covey.config.settings.resolver import Request
from covey.config.settings.sources import TASK, AlgorithmChoices, Choices
from covey.core import Algorithm, EnvSpec
from covey.core.settings import plain_key
from covey.envs.spaces.naming import prefix
from covey.errors import InputError
from covey.parts import OffPolicy
from covey.play.side_swap import has_like_sides
from covey.policies.warm_start import WarmStart
from covey.registry import ALGORITHMS, algorithm_class

MOST_FOR_A_CENTRAL_CRITIC = 50  # agents
_SMALL_BUDGET = 300_000  # steps, up to which learning more from each makes up for slower updates
_TINY_BUDGET, _SHORT_EPISODE = 10_000, 100  # steps
_MOST_FOR_SAC, _MOST_FOR_VDN = 16, 4  # agents
_MOST_FOR_ATTENTION = 12  # entities in an observation


class Auto(MAPPO):
    """Covey picks the method and its settings for the task and the budget, and says which and why."""

    name = "auto"  # it takes MAPPO's settings, and `choose_methods` replaces it before any training

    @classmethod
    def spelled(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        for key in (key for key in values if plain_key(key) not in cls.options()):
            if name := next((name for name in ALGORITHMS if plain_key(key) in algorithm_class(name).options()), None):
                raise InputError(
                    f"auto has only MAPPO's settings. To set {key}, name a method that has it, as {name} does."
                )
        return super().spelled(values)


class Pick(NamedTuple):
    kind: type[Algorithm[Any]]
    reason: str
    network: str = ""  # unless it is left to the method
    self_play: bool = False


def choose_methods(request: Request, source: EnvSource) -> None:
    """Replace each `Auto` in the request. The source must have been probed."""
    said = []
    for team, given in request.algorithms.items():
        if given.kind is not Auto:
            continue
        pick = _pick(request, source, team, given)
        flags = [
            own.flag("algo.") for name, own in Auto.options().items() if name in given.made.keys() - pick.kind.options()
        ]
        if flags and request.run["data"]:
            raise InputError(
                f"auto chose {pick.kind.name} to learn from --data, which has no {flags[0]}. Leave it out."
            )
        if flags:
            pick = Pick(MAPPO, f"{flags[0]} is one of its settings")
        chosen: AlgorithmChoices = Choices(pick.kind, dict(given.made))
        chosen.fill({"network": pick.network} if pick.network else {}, TASK, "auto chose it")
        request.algorithms[team], request.players[team] = chosen, pick.kind
        if pick.self_play:
            request.run.adapt("self_play", True, "auto chose it")
        whom = f" for {team}" if request.is_by_side else ""
        network = f" with {pick.network}" if pick.network else ""
        said.append(f"auto chose {pick.kind.name}{network}{' in self-play' * pick.self_play}{whom}: {pick.reason}.")
    request.auto_choice = " ".join(said)


def _pick(request: Request, source: EnvSource, team: str, given: AlgorithmChoices) -> Pick:
    run, spec, profile = request.run.build(), source.spec, source.profile
    ppo = "mappo" if 1 < spec.size <= MOST_FOR_A_CENTRAL_CRITIC else "ippo"
    is_one_side = len(spec.sides) == 1 and not (profile.has_opponents or request.is_by_side or run.self_play)

    def pick(name: str, reason: str, network: str = "", self_play: bool = False) -> Pick:
        is_open = given.is_open("network") and suits_sets(given, request.run, source, bool(request.encoder))
        return Pick(algorithm_class(name), reason, network if is_open else "", self_play)

    if run.init and not request.teacher:
        start = WarmStart.read(run.init, request.encoder)
        kind = algorithm_class(ppo) if start.is_clone else type(start.algorithm(team))
        if issubclass(kind, OffPolicy) or not run.data:
            self_play = start.is_of_self_play and not (request.is_by_side or run.data)
            return Pick(kind, "it goes on from the policy of --init", self_play=self_play)
    if run.data:
        name = "isac" if spec.dims else "vdn" if is_one_side and spec.size > 1 and not spec.turn_based else "iql"
        actions = "continuous" if spec.dims else "discrete"
        return pick(name, f"learning from logs needs replay, and the actions are {actions}", "sets")
    if not is_one_side:
        needs_own_opponents = run.baseline or run.init or run.test_on or run.limit or run.random_partners
        if _is_symmetric(source) and not (request.is_by_side or needs_own_opponents):
            if spec.turn_based and not (profile.hidden_information or spec.dims):
                return pick("klent", "like sides take turns, with perfect information", self_play=True)
            return pick(ppo, "like sides play against each other", self_play=True)
        return pick(ppo, "sides learn against each other, and replay would hold opponents that have since changed")
    if "steps" not in request.run.made or run.steps > _SMALL_BUDGET:
        return pick(ppo, f"with over {_SMALL_BUDGET:,} steps, quick updates gain more than the reuse of steps does")
    if request.teacher or run.limit:
        return pick(ppo, f"it is the safe choice for {'starting from a rule' if request.teacher else 'keeping limits'}")
    if spec.turn_based or spec.has_images:
        return pick(ppo, "agents take turns" if spec.turn_based else "many updates on images would be slow")
    if spec.dims and spec.size <= _MOST_FOR_SAC:
        reason = "the budget is small and actions are continuous, so a critic of actions learns the most from each step"
        return pick("masac" if spec.size > 1 else "isac", reason, "sets")
    is_aimed = any(kind.targeted for role in spec.roles for kind in role.observation.entities)
    has_short_episodes = source.declares_profile or 0 < profile.episode_length <= _SHORT_EPISODE
    if not (spec.dims or is_aimed) and spec.size <= _MOST_FOR_VDN and has_short_episodes:
        name, network = "vdn" if spec.size > 1 else "iql", _entity_network(spec)
        if profile.dense_team_reward and spec.size > 1:
            return pick(name, "the budget is small, and a small team shares a dense reward", network)
        if run.steps <= _TINY_BUDGET:
            return pick(name, "the budget has too few episodes for a policy gradient, and they are short", network)
    return pick(ppo, "with discrete actions, replay is a safe gain only for a small team with a dense shared reward")


def _entity_network(spec: EnvSpec) -> str:
    """Attention costs three times as much as a set network, and needs fewer steps."""
    entities = max(sum(kind.count for kind in role.observation.entities) for role in spec.roles)
    return "attention" if entities <= _MOST_FOR_ATTENTION else "sets"


def _is_symmetric(source: EnvSource) -> bool:
    """Equal spaces are not enough: pursuers and evaders may have them, and need different policies."""
    spec = source.spec
    are_named_alike = len({prefix(agent) for agent in spec.agents}) == 1
    return has_like_sides(spec) and (spec.turn_based or are_named_alike or fixed_opponent(source.name) != "random")
