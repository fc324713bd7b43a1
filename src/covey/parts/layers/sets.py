"""Deep sets (Zaheer et al. 2017) over the entities in an observation. No weight depends on their number or order."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import Observation, ObservationSpec, zero_unless
from covey.core.algorithm import EncoderFactory
from covey.parts.layers.dense import Dense
from covey.parts.layers.encoders import make_encoder
from covey.parts.layers.entities import split_entities
from covey.parts.layers.settings import ArchitectureSettings


class SetEncoder(eqx.Module):
    """Turns an observation with entities into features of a fixed size, at a cost that is linear in their number.

    Each entity becomes a token, through one layer that also reads the rest of the observation. The mean, the maximum
    and the number of each kind's tokens then join the rest of the observation.
    """

    own_encoder: Callable[[Observation], Array]
    context: Dense
    embeddings: tuple[Dense, ...]  # one for each kind of entity
    spec: ObservationSpec = eqx.field(static=True)
    features: int = eqx.field(static=True)

    def __init__(
        self, spec: ObservationSpec, settings: ArchitectureSettings, key: PRNGKeyArray, encoder: EncoderFactory | None
    ) -> None:
        width, kinds = settings.attention_width, spec.entities
        keys = iter(jax.random.split(key, 2 + len(kinds)))
        self.own_encoder, own_features = make_encoder(spec.without_entities, next(keys), encoder, settings.convolutions)
        self.context = Dense(own_features, width, next(keys), 0.5)
        self.embeddings = tuple(Dense(kind.width, width, next(keys), math.sqrt(2)) for kind in kinds)
        self.spec, self.features = spec, own_features + (2 * width + 1) * len(kinds)

    def __call__(self, observation: Observation) -> tuple[Float[Array, "... features"], list[Array]]:
        """The features, and each kind's tokens as [..., entity, width]."""
        own_vector, rows, present = split_entities(self.spec, observation.vector)
        own = self.own_encoder(observation._replace(vector=own_vector))
        context = self.context(own)[..., None, :]
        tokens = [
            zero_unless(there, jax.nn.relu(embed(x) + context))
            for embed, x, there in zip(self.embeddings, rows, present, strict=True)
        ]
        return jnp.concatenate([own, *map(_pooled, tokens, present)], -1), tokens


def _pooled(tokens: Float[Array, "... entity width"], present: Bool[Array, "... entity"]) -> Array:
    count = present.sum(-1, jnp.float32, keepdims=True)
    return jnp.concatenate([tokens.sum(-2) / jnp.maximum(count, 1), tokens.max(-2, initial=0), jnp.log1p(count)], -1)
