"""The arrays that pass between environments, policies and algorithms.

Shapes are given for one step of one environment. Batches put time and environment axes in front.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, Shaped


class Observation(NamedTuple):
    """An observation or a global state, which consists of a vector and any number of images."""

    vector: Float[Array, "... size"]
    images: tuple[Shaped[Array, "... height width channel"], ...] = ()


class Action(NamedTuple):
    """The actions of a group of agents on one step.

    An action can have a discrete part, a continuous part, or both. The discrete part is made of heads, each of which is
    one categorical choice. A `Discrete` space has one head, and a `MultiDiscrete` space has several.

    Attributes:
        discrete: The index that each agent chose in each head.
        continuous: Each agent's continuous action. A policy produces it on a scale where the bounds are −1 and 1. Covey
            rescales it to the environment's own bounds before the environment receives it.
    """

    discrete: Int[Array, "agent head"]
    continuous: Float[Array, "agent dim"]


class Links(NamedTuple):
    """The connections between agents on one step, for algorithms that pass messages or average over neighbours.

    A field is None if the environment does not provide it.

    Attributes:
        can_send: Whether each agent may send a message, as one flag or as a flag for each possible message. If it is
            None, every agent may send.
        neighbours: The indices of the agents that each agent can hear, padded with −1. If it is None, each agent hears
            all the others.
        positions: The coordinates of each agent.
    """

    can_send: Bool[Array, "agent ..."] | None = None
    neighbours: Int[Array, "agent most"] | None = None
    positions: Float[Array, "agent axis"] | None = None


def senders(links: Links, acting: Bool[Array, "... agent"]) -> Bool[Array, "... agent"]:
    """The agents that act, and that may send some message."""
    if links.can_send is None:
        return acting
    return acting & (links.can_send if links.can_send.ndim == acting.ndim else links.can_send.any(-1))


class TimeStep(NamedTuple):
    """What an environment returns after a reset or a step: the observations, the rewards and the status of each agent.

    Covey distinguishes a death, a termination and a time limit. An agent that dies is `terminated` on that one step,
    and is no longer `alive`. When a time limit cuts the episode off, the agents stay `alive` and get a normal
    observation on the final step, so that their values can be bootstrapped. The actions that they choose on that step
    are ignored.

    Attributes:
        observations: One `Observation` for each role. Its arrays have a leading axis over the role's agents.
        mask: Which discrete choices are legal, or None if the environment has no action masks.
        reward: Each agent's reward for the transition that led to this step.
        alive: Which agents are present in the episode.
        acting: Which agents choose an action on this step. An agent that waits for its turn is alive, but not acting.
        terminated: Which agents ended on this step, by their own death or by the termination of the episode.
        state: The global state, or None if the environment has none.
        first: Whether this is the first step of an episode.
        last: Whether this is the last step of an episode, for any reason.
        terminal: Whether the episode ended here by the rules of the task, and not by a time limit.
        metrics: The environment's own metrics, which are read on an episode's last step. A metric is NaN if there is
            nothing to report.
        links: The connections between the agents.
        costs: For each cost that the environment declares, by its name, each agent's cost for the transition that led
            to this step. Costs are kept apart from the rewards, for methods that hold them within limits.
        rule_actions: What the rules in Python would do on this step, if any play or teach, and otherwise None.
    """

    observations: tuple[Observation, ...]
    mask: Bool[Array, "agent head choice"] | None
    reward: Float[Array, " agent"]
    alive: Bool[Array, " agent"]
    acting: Bool[Array, " agent"]
    terminated: Bool[Array, " agent"]
    state: Observation | None
    first: Bool[Array, ""]
    last: Bool[Array, ""]
    terminal: Bool[Array, ""]
    metrics: dict[str, Float[Array, ""]]
    links: Links = Links()
    costs: dict[str, Float[Array, " agent"]] = {}  # noqa: RUF012
    rule_actions: Action | None = None


class Rollout(NamedTuple):
    """The experience that is collected from all the parallel environments between two updates.

    Its arrays have the leading axes `[time, env]`. An action that is chosen on a `last` step is ignored, and the next
    row is the `first` step of a new episode.

    Attributes:
        steps: The `length + 1` steps of each environment, where `length` is that of the `RolloutShape`.
        actions: The `length` actions that were taken between those steps.
        extras: The extra arrays that each team's `Policy.act` returned, by team name.
    """

    steps: TimeStep
    actions: Action
    extras: dict[str, Any]


class Episode(NamedTuple):
    """One environment's steps from a `first` to a `last`, and the actions between them, as policies write them."""

    steps: TimeStep
    actions: Action


class RolloutShape(NamedTuple):
    """The size of a rollout.

    Attributes:
        length: The number of actions that are taken in each environment.
        envs: The number of parallel environments.
    """

    length: int
    envs: int


class Progress(NamedTuple):
    """How far a run has got. Schedules are computed from it.

    Attributes:
        steps: The number of environment steps that were taken before the current rollout.
        total: The run's budget, in environment steps.
    """

    steps: Float[Array, ""]
    total: Float[Array, ""]

    @property
    def fraction(self) -> Float[Array, ""]:
        """The fraction of the budget that has been used, from 0 to 1."""
        return (self.steps / self.total).clip(0, 1)
