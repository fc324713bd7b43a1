"""What a team's network reads, and what it remembers."""

from typing import Any, NamedTuple, TypeAlias

from jaxtyping import Array, Bool, Float

from covey.core.steps import Observation

Hidden: TypeAlias = Any
"""A network's recurrent state: a tree of arrays with an agent axis, or None if the network has no memory."""


class Inputs(NamedTuple):
    """What a team's network reads. The leading axes are the same throughout.

    `observations` has one entry for each role. `first` marks the start of an episode, and `acting` the agents that
    choose an action. `extra` joins each agent's observation. `shared` is the same for every agent, so it is encoded
    once. `dropout` is a factor on each recurrent layer's output.
    """

    observations: tuple[Observation, ...]
    first: Bool[Array, "..."]
    acting: Bool[Array, "... agent"]
    extra: Float[Array, "... agent extra"] | None = None
    shared: Observation | None = None
    dropout: Float[Array, "... agent hidden"] | None = None
