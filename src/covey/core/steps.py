"""The arrays that pass between environments, policies and algorithms.

Shapes are given for one step of one environment. Batches put time and environment axes in front.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, Shaped


class Observation(NamedTuple):
    """What is seen: a vector, and any number of images."""

    vector: Float[Array, "... size"]
    images: tuple[Shaped[Array, "... height width channel"], ...] = ()


class Action(NamedTuple):
    """A choice for each head, and a vector. Policies write that between −1 and 1, and environments get it scaled."""

    discrete: Int[Array, "agent head"]
    continuous: Float[Array, "agent dim"]


class Links(NamedTuple):
    """How agents are connected, for algorithms that pass messages or average over neighbours."""

    can_send: Bool[Array, "agent ..."] | None = None  # a flag, or one for each message; by default all can
    neighbours: Int[Array, "agent most"] | None = None  # whom each hears, padded with −1; by default all others
    positions: Float[Array, "agent axis"] | None = None


def senders(links: Links, acting: Bool[Array, "... agent"]) -> Bool[Array, "... agent"]:
    """The agents that act, and that may send some message."""
    if links.can_send is None:
        return acting
    return acting & (links.can_send if links.can_send.ndim == acting.ndim else links.can_send.any(-1))


class TimeStep(NamedTuple):
    """What the agents meet after a reset or a step.

    Death, termination and a time limit are told apart. An agent that dies is `terminated` on that one step, and no
    longer `alive`. One that is cut off by a time limit looks on its final step as on any other, so that its value can
    be bootstrapped; the action that it then chooses is ignored. One that waits for its turn is not `acting`.
    """

    observations: tuple[Observation, ...]  # one a role, each with an agent axis
    mask: Bool[Array, "agent head choice"] | None
    reward: Float[Array, " agent"]  # for arriving here
    alive: Bool[Array, " agent"]
    acting: Bool[Array, " agent"]
    terminated: Bool[Array, " agent"]
    state: Observation | None
    first: Bool[Array, ""]
    last: Bool[Array, ""]
    terminal: Bool[Array, ""]  # the episode is over, and not by a time limit
    metrics: dict[str, Float[Array, ""]]  # read on an episode's last step; NaN where there is nothing to report
    links: Links = Links()


class Rollout(NamedTuple):
    """`length` actions in each environment, and the `length + 1` steps around them, as [time, environment, ...].

    The action on a `last` step is ignored: the row after it is the `first` of a new episode.
    """

    steps: TimeStep
    actions: Action
    extras: dict[str, Any]  # what each team's policy returned beside its actions


class Episode(NamedTuple):
    """One environment's steps from a `first` to a `last`, and the actions between them, as policies write them."""

    steps: TimeStep
    actions: Action


class RolloutShape(NamedTuple):
    """The number of actions that a rollout has in each environment, and the number of environments."""

    length: int
    envs: int


class Progress(NamedTuple):
    """The steps taken before the current rollout, and the run's budget."""

    steps: Float[Array, ""]
    total: Float[Array, ""]

    @property
    def fraction(self) -> Float[Array, ""]:
        """The share of the budget that has been used, from 0 to 1."""
        return (self.steps / self.total).clip(0, 1)
