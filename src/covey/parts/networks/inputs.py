"""What a team's network reads, and what it remembers."""

from typing import Any, NamedTuple, TypeAlias

from jaxtyping import Array, Bool, Float

from covey.core import Observation

Hidden: TypeAlias = Any
"""A network's recurrent state: a tree of arrays with an agent axis, or None if the network has no memory."""


class Inputs(NamedTuple):
    """The inputs of a team's network. All the arrays have the same leading axes, such as time and environment.

    Attributes:
        observations: One `Observation` for each role.
        first: Whether the step is the first of an episode.
        acting: Which agents choose an action on the step.
        extra: Further features for each agent, such as its previous action, which are read along with its observation.
        shared: An observation that is the same for every agent, such as the global state. It is encoded only once.
        dropout: A dropout mask, by which the output of each recurrent layer is multiplied.
    """

    observations: tuple[Observation, ...]
    first: Bool[Array, "..."]
    acting: Bool[Array, "... agent"]
    extra: Float[Array, "... agent extra"] | None = None
    shared: Observation | None = None
    dropout: Float[Array, "... agent hidden"] | None = None
