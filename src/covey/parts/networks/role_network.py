"""The network of one role, or of one agent."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Observation, with_leading_axes
from covey.core.algorithm import EncoderFactory
from covey.core.specs import ObservationSpec, Role, Roster
from covey.parts.layers.attention import EntityEncoder
from covey.parts.layers.cells import CELLS, Cell
from covey.parts.layers.dense import Dense, layer_norm
from covey.parts.layers.encoders import make_encoder
from covey.parts.layers.entities import take_entries
from covey.parts.layers.sets import SetEncoder
from covey.parts.layers.settings import LayerSettings, architecture_of
from covey.parts.networks.inputs import Hidden, Inputs


@dataclass(frozen=True)
class Blueprint:
    """The arguments of `TeamNetwork`, which describes them."""

    team: Roster
    settings: LayerSettings
    outputs: int
    extra: int
    shared: ObservationSpec | None
    gain: float
    encoder: EncoderFactory | None
    scores_actions: bool
    with_features: bool

    @property
    def feed_forward_widths(self) -> tuple[int, ...]:
        """A recurrent layer takes the place of the last hidden layer, unless that is the only one."""
        hidden = self.settings.hidden
        return hidden[:-1] if self.settings.recurrent_layers() and len(hidden) > 1 else hidden


class EntityActionHead(eqx.Module):
    """A head in which an action that is aimed at an entity is scored from that entity's token (Hu et al. 2021).

    Its weights cover only the role's other actions, so they do not depend on the number of entities.
    """

    dense: Dense
    query: Dense | None
    kind: int | None = eqx.field(static=True)  # which of the role's kinds of entity its actions aim at
    sources: tuple[int, ...] = eqx.field(static=True)  # for each output, its place in [dense's, the entities', 0]

    def __init__(self, role: Role, blueprint: Blueprint, key: PRNGKeyArray) -> None:
        team, inputs, kinds = blueprint.team, blueprint.settings.hidden[-1], role.observation.entities
        self.kind = next((number for number, kind in enumerate(kinds) if kind.targeted), None)
        aimed = 0 if self.kind is None else kinds[self.kind].count
        choices = role.action.choices
        slots = [head * team.choices + choice for head, count in enumerate(choices) for choice in range(count)]
        aimed_slots = slots[choices[0] - aimed : choices[0]] if aimed else []
        own_slots = [slot for slot in slots if slot not in aimed_slots]
        own_slots += range(team.heads * team.choices, blueprint.outputs)
        sources = np.full(blueprint.outputs, len(own_slots) + aimed)
        sources[own_slots + aimed_slots] = np.arange(len(own_slots) + aimed)
        self.sources = tuple(sources.tolist())

        dense_key, query_key = jax.random.split(key)
        self.dense = Dense(inputs, len(own_slots), dense_key, blueprint.gain)
        width = architecture_of(blueprint.settings).attention_width
        self.query = None if self.kind is None else Dense(inputs, width, query_key, blueprint.gain)

    def __call__(self, x: Array, tokens: list[Array]) -> Array:
        scores = [self.dense(x)] if len(self.dense.bias) else []
        if self.query is not None and self.kind is not None:
            targets = tokens[self.kind]
            scores.append(jnp.matvec(targets, self.query(x)) / math.sqrt(targets.shape[-1]))
        padding = jnp.zeros_like(x[..., :1])
        return take_entries(jnp.concatenate([*scores, padding], -1), self.sources)


class RoleNetwork(eqx.Module):
    """An encoder, hidden layers, any recurrent layers, and a linear head."""

    encoder: Callable[[Observation], Array] | SetEncoder | EntityEncoder
    shared: tuple[Callable[[Observation], Array], Dense] | None
    agent_embeddings: Float[Array, "agent width"] | None  # added to the first layer, which equals a one-hot input
    layers: tuple[Dense, ...]
    cells: tuple[Cell, ...]
    head: Dense | EntityActionHead
    activation: str = eqx.field(static=True)
    normalised: bool = eqx.field(static=True)
    with_features: bool = eqx.field(static=True)
    output_layers: ClassVar[tuple[str, ...]] = ("head",)

    def __init__(self, role: Role, blueprint: Blueprint, key: PRNGKeyArray) -> None:
        settings, architecture = blueprint.settings, architecture_of(blueprint.settings)
        depth, widths = settings.recurrent_layers(), blueprint.feed_forward_widths
        keys = iter(jax.random.split(key, len(settings.hidden) + 5 + max(depth, 1)))
        reads_entities = architecture.network != "mlp"
        if reads_entities and role.observation.entities:
            kind = SetEncoder if architecture.network == "sets" else EntityEncoder
            self.encoder = kind(role.observation, architecture, next(keys), blueprint.encoder)
            features = self.encoder.features
        else:
            self.encoder, features = make_encoder(
                role.observation, next(keys), blueprint.encoder, settings.convolutions
            )
        gain = math.sqrt(2) if settings.activation == "relu" else 1.0
        sizes = (features + blueprint.extra, *widths)
        self.layers = tuple(Dense(inputs, outputs, next(keys), gain) for inputs, outputs in itertools.pairwise(sizes))
        self.shared = None
        if blueprint.shared is not None:
            shared_encoder, shared_features = make_encoder(blueprint.shared, next(keys))
            self.shared = shared_encoder, Dense(shared_features, widths[0], next(keys))
        has_ids = settings.agent_ids and settings.share_weights and len(role.agents) > 1
        self.agent_embeddings = Dense(len(role.agents), widths[0], next(keys), 0.5).weight if has_ids else None
        cell, size = CELLS[architecture.cell], settings.hidden[-1]
        self.cells = tuple(cell(size if layer else widths[-1], size, next(keys)) for layer in range(depth))
        if reads_entities and blueprint.scores_actions and blueprint.team.has_entity_actions:
            self.head = EntityActionHead(role, blueprint, next(keys))
        else:
            self.head = Dense(size, blueprint.outputs, next(keys), blueprint.gain)
        self.activation, self.normalised = settings.activation, settings.layer_norm
        self.with_features = blueprint.with_features

    def __call__(self, hidden: Hidden, inputs: Inputs) -> tuple[Hidden, Array]:
        """The hidden state before every row and after the last, and the outputs."""
        return self.read_out(hidden, inputs, *self.embed(inputs))

    def embed(self, inputs: Inputs) -> tuple[Array, list[Array]]:
        """The feed-forward part. Gives its features, and the tokens of any entities."""
        observation, tokens = inputs.observations[0], list[Array]()
        if isinstance(self.encoder, SetEncoder | EntityEncoder):
            x, tokens = self.encoder(observation)
        else:
            x = self.encoder(observation)
        x = self.layers[0](x if inputs.extra is None else jnp.concatenate([x, inputs.extra], -1))
        if self.shared is not None and inputs.shared is not None:
            encode, project = self.shared
            context = project(encode(inputs.shared))
            x += context if context.ndim == x.ndim else context[..., None, :]
        if self.agent_embeddings is not None:
            x += with_leading_axes(self.agent_embeddings, x)
        for layer in self.layers[1:]:
            x = layer(self._activate(x))
        return self._activate(x), tokens

    def read_out(self, hidden: Hidden, inputs: Inputs, x: Array, tokens: list[Array]) -> tuple[Hidden, Array]:
        """The recurrent layers and the head, on what `embed` gave."""
        if hidden is not None:
            states = []
            for cell, start in zip(self.cells, jnp.split(hidden, len(self.cells), -1), strict=True):
                after, x = cell(start, x, inputs.first, inputs.acting)
                states.append(jnp.concatenate([start[None], after]))
                x = x if inputs.dropout is None else x * inputs.dropout
            hidden = jnp.concatenate(states, -1)
        outputs = self.head(x, tokens) if isinstance(self.head, EntityActionHead) else self.head(x)
        return hidden, jnp.concatenate([outputs, x], -1) if self.with_features else outputs

    def _activate(self, x: Array) -> Array:
        x = layer_norm(x) if self.normalised else x
        return jax.nn.relu(x) if self.activation == "relu" else jnp.tanh(x)


def make_role_network(role: Role, blueprint: Blueprint, key: PRNGKeyArray) -> RoleNetwork:
    """Without weight sharing, its arrays have a leading agent axis."""
    if blueprint.settings.share_weights:
        return RoleNetwork(role, blueprint, key)
    networks: RoleNetwork = jax.vmap(lambda key: RoleNetwork(role, blueprint, key))(
        jax.random.split(key, len(role.agents))
    )
    return networks


def input_axes(inputs: Inputs) -> Inputs:
    """For `vmap` over the axis that follows those of `inputs.first`, which is the agents' or the roles'."""
    axis = inputs.first.ndim
    return Inputs(axis, None, axis, axis, None, axis)  # type: ignore[arg-type]


def unroll_role(network: RoleNetwork, hidden: Hidden, inputs: Inputs, separate: bool) -> tuple[Hidden, Array]:
    """Call a network from `make_role_network`. It is `separate` if it has weights for each agent."""
    if not separate:
        return network(hidden, inputs)
    axis = inputs.first.ndim
    return jax.vmap(RoleNetwork.__call__, (0, axis - 1, input_axes(inputs)), axis)(network, hidden, inputs)


def hidden_shape(blueprint: Blueprint) -> tuple[int, int] | None:
    """The shape of a team's hidden state in one environment, or None without memory."""
    settings = blueprint.settings
    size = settings.recurrent_layers() * CELLS[architecture_of(settings).cell].states * settings.hidden[-1]
    return (blueprint.team.size, size) if size else None
