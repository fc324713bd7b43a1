"""The interface behind `TeamNetwork`, which each architecture implements."""

from abc import abstractmethod

import equinox as eqx
from jaxtyping import Array, Float

from covey.core import Links
from covey.parts.networks.inputs import Hidden, Inputs


class Body(eqx.Module):
    features: int = eqx.field(static=True)  # that the output layer reads

    @abstractmethod
    def initial_hidden(self) -> Hidden:
        """Zeros for one environment, or None without memory."""

    @abstractmethod
    def unroll(
        self, hidden: Hidden, inputs: Inputs, links: Links | None
    ) -> tuple[Hidden, Float[Array, "time ... agent outputs"]]:
        """As `TeamNetwork.unroll`."""
