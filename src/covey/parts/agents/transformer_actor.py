"""MAT's actor: the team's policy is Π_i π(a_i | all observations, a_1, …, a_{i−1})."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.arrays import select, zero_unless
from covey.core.env import blank_action
from covey.core.limits import MOST_COPIES
from covey.core.settings import setting
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.parts.agents.actor import LogStds, initial_log_stds, log_stds_by_agent
from covey.parts.agents.agent_network import AgentNetwork, forward_one_step, initial_memory
from covey.parts.agents.memory import ActionInputs, Extras, Memory
from covey.parts.layers.dense import MLP, Dense, layer_norm
from covey.parts.layers.settings import ArchitectureSettings
from covey.parts.layers.transformer import DecoderBlock, EncoderBlock
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.batch import Batch
from covey.parts.rl.distributions import ActionDistribution, ActionNoise, action_features, with_acted_flag
from covey.parts.rl.normalisers import TeamNormaliser


class TransformerSettings(ArchitectureSettings):
    blocks: int = setting(1, "Blocks in the transformer's encoder, and in its decoder.", low=1, high=MOST_COPIES)


class Encoder(AgentNetwork[Array]):
    """A token for each agent, from its own history, and then attention among those who act."""

    blocks: tuple[EncoderBlock, ...]

    def __init__(self, team: Team, settings: TransformerSettings, key: PRNGKeyArray) -> None:
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        network_key, *block_keys = jax.random.split(key, 1 + settings.blocks)
        *earlier, width = settings.hidden
        self.network = TeamNetwork(
            team,
            settings.replace(hidden=earlier or [width]),
            network_key,
            outputs=width,
            extra=self.action_inputs.size(team),
            encoder=getattr(settings, "encoder", None),
        )
        self.blocks = tuple(EncoderBlock(width, block_key) for block_key in block_keys)

    def unroll(
        self, hidden: Hidden, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None
    ) -> tuple[Hidden, Float[Array, "time ... agent width"]]:
        inputs = Inputs(observations, steps.first, steps.acting, previous_actions)
        hidden, x = self.network.unroll(hidden, inputs, steps.links)
        for block in self.blocks:
            x = block(x, steps.acting)
        return hidden, zero_unless(steps.acting, x)


class TransformerActor(eqx.Module):
    encoder: Encoder
    action_embedding: Dense
    blocks: tuple[DecoderBlock, ...]
    head: MLP
    log_stds: LogStds
    output_layers: ClassVar[tuple[str, ...]] = ("head",)

    def __init__(self, team: Team, settings: TransformerSettings, key: PRNGKeyArray, initial_std: float) -> None:
        encoder_key, embedding_key, head_key, *block_keys = jax.random.split(key, 3 + settings.blocks)
        width = settings.hidden[-1]
        self.encoder = Encoder(team, settings, encoder_key)
        # Few entries of an action's features are not 0, so this gain makes it weigh about as much as a token.
        self.action_embedding = Dense(team.action_size + 1, width, embedding_key, (team.action_size + 1) ** 0.5)
        self.blocks = tuple(DecoderBlock(width, block_key) for block_key in block_keys)
        self.head = MLP((width, team.action_size), head_key, gain=0.01)
        self.log_stds = initial_log_stds(team, settings, initial_std)

    def __call__(self, batch: Batch) -> ActionDistribution:
        """Each agent's distribution, given the actions that those before it took. One pass serves them all."""
        return self.decode(self.encoder(batch), batch.actions, batch.steps)

    def decode(self, encoded: Float[Array, "... agent width"], actions: Action, steps: TimeStep) -> ActionDistribution:
        """Token i holds agent i − 1's action, and that agent's own token, which says whose action it is."""
        team = self.encoder.team
        tokens = encoded + self.action_embedding(with_acted_flag(action_features(team, actions), steps.acting))
        start = jnp.zeros_like(tokens[..., :1, :])
        y = jnp.concatenate([start, layer_norm(tokens)[..., :-1, :]], -2)
        for block in self.blocks:
            y = block(y, encoded)
        return ActionDistribution.of(team, self.head(y), team.legal(steps), log_stds_by_agent(team, self.log_stds))


class TransformerPolicy(Policy):
    """Runs the decoder once for each agent, in the order of the team, which is also the order in training."""

    actor: TransformerActor
    normaliser: TeamNormaliser

    def initial_memory(self) -> Memory:
        return initial_memory(self.actor.encoder)

    def noise(self, key: PRNGKeyArray) -> ActionNoise:
        return ActionNoise.draw(self.actor.encoder.team, key)

    def act(self, memory: Memory, step: TimeStep, noise: ActionNoise, mode: Mode) -> tuple[Memory, Action, Extras]:
        encoder, memory = self.actor.encoder, memory.reset_if_first(step)
        team, (hidden, encoded) = encoder.team, forward_one_step(encoder, memory, step, self.normaliser)

        def choose(chosen: tuple[Action, Array], is_next: Array) -> tuple[tuple[Action, Array], None]:
            distribution = self.actor.decode(encoded, chosen[0], step)
            action = distribution.mode() if mode == "greedy" else distribution.sample(noise)
            return select(is_next, (action, distribution.log_prob(action)), chosen), None

        nothing_yet = (blank_action(team), jnp.zeros(team.size))
        (action, log_probs), _ = jax.lax.scan(choose, nothing_yet, jnp.eye(team.size, dtype=bool))
        extras = Extras(memory.hidden, memory.previous_actions, log_probs)
        return memory.advanced(team, encoder.action_inputs, step, hidden, action), action, extras

    def preferences(self, memory: Memory, step: TimeStep, noise: ActionNoise) -> Preferences:
        """Each agent's, given what those before it would draw with this noise."""
        encoded = forward_one_step(self.actor.encoder, memory.reset_if_first(step), step, self.normaliser)[1]
        return self.actor.decode(encoded, self.act(memory, step, noise, "sample")[1], step).preferences()
