"""The multi-agent transformer (Wen et al. 2022), trained by PPO.

The team's policy is Π_i π(a_i | all observations, a_1, …, a_{i−1}). The critic, its loss and the advantages are
MAPPO's, where the paper reads values from the encoder.
"""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import (
    MOST_COPIES,
    Action,
    Metrics,
    Mode,
    Observation,
    Policy,
    Preferences,
    Progress,
    RolloutShape,
    Team,
    TimeStep,
    blank_action,
    fixed,
    select,
    setting,
    zero_unless,
)
from covey.parts import (
    MLP,
    PPO_PRESETS,
    TEAM_CRITIC_PRESETS,
    ActingNetwork,
    ActionDistribution,
    ActionInputs,
    ActorAndCritic,
    ActorCritic,
    ActorPolicy,
    AgentNetwork,
    Batch,
    CentralCriticSettings,
    Choice,
    DecoderBlock,
    Dense,
    EncoderBlock,
    Head,
    Hidden,
    LearnerState,
    LogStds,
    Sampling,
    ValueCritic,
    action_distribution,
    action_features,
    history_network,
    initial_log_stds,
    layer_norm,
    ppo_defaults,
    require_no_entity_actions,
    with_acted_flag,
)


class Encoder(AgentNetwork[Array]):
    """A token for each agent, from its own history, and then attention among those who act."""

    blocks: tuple[EncoderBlock, ...]

    def __init__(self, team: Team, settings: "MAT", key: PRNGKeyArray) -> None:
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        network_key, *block_keys = jax.random.split(key, 1 + settings.blocks)
        *earlier, width = settings.hidden
        self.network = history_network(team, settings.replace(hidden=earlier or [width]), network_key, width)
        self.blocks = tuple(EncoderBlock(width, block_key) for block_key in block_keys)

    def read(self, outputs: Array, steps: TimeStep) -> Float[Array, "... agent width"]:
        for block in self.blocks:
            outputs = block(outputs, steps.acting)
        return zero_unless(steps.acting, outputs)


class TransformerActor(ActingNetwork):
    """The encoder, and a decoder that gives each agent's distribution from the actions of those before it."""

    encoder: Encoder
    action_embedding: Dense
    blocks: tuple[DecoderBlock, ...]
    head: MLP
    log_stds: LogStds
    output_layers: ClassVar[tuple[str, ...]] = ("head",)

    def __init__(self, team: Team, settings: "MAT", key: PRNGKeyArray) -> None:
        encoder_key, embedding_key, head_key, *block_keys = jax.random.split(key, 3 + settings.blocks)
        width = settings.hidden[-1]
        self.encoder = Encoder(team, settings, encoder_key)
        self.team, self.action_inputs = team, self.encoder.action_inputs
        # Few entries of an action's features are not 0, so this gain makes it weigh about as much as a token.
        self.action_embedding = Dense(team.action_size + 1, width, embedding_key, (team.action_size + 1) ** 0.5)
        self.blocks = tuple(DecoderBlock(width, block_key) for block_key in block_keys)
        self.head = MLP((width, team.action_size), head_key, gain=0.01)
        self.log_stds = initial_log_stds(team, settings, settings.initial_std)

    def __call__(self, batch: Batch) -> ActionDistribution:
        """In training all the actions are known, so one pass of the decoder serves every agent."""
        return self.decode(self.encoder(batch), batch.actions, batch.steps)

    def decode(self, encoded: Float[Array, "... agent width"], actions: Action, steps: TimeStep) -> ActionDistribution:
        """Token i holds agent i − 1's action, and that agent's own token, which says whose action it is."""
        tokens = encoded + self.action_embedding(with_acted_flag(action_features(self.team, actions), steps.acting))
        start = jnp.zeros_like(tokens[..., :1, :])
        y = jnp.concatenate([start, layer_norm(tokens)[..., :-1, :]], -2)
        for block in self.blocks:
            y = block(y, encoded)
        return action_distribution(self.team, self.head(y), steps, self.log_stds)

    def initial_hidden(self) -> Hidden:
        return self.encoder.initial_hidden()

    def forward(self, memory: Any, step: TimeStep, observations: tuple[Observation, ...]) -> tuple[Hidden, Array]:
        return self.encoder.forward(memory, step, observations)


class Autoregressive(Head):
    """Runs the decoder once for each agent, in the order of the team, which is also the order in training."""

    def choose(self, actor: TransformerActor, outputs: Array, step: TimeStep, noise: Any, mode: Mode) -> Choice:
        def choose_next(chosen: Choice, is_next: Array) -> tuple[Choice, None]:
            choice = Sampling().choose(actor, actor.decode(outputs, chosen.action, step), step, noise, mode)
            return select(is_next, choice, chosen), None

        nothing_yet = Choice(blank_action(actor.team), jnp.zeros(actor.team.size))
        return jax.lax.scan(choose_next, nothing_yet, jnp.eye(actor.team.size, dtype=bool))[0]

    def preferences(self, actor: TransformerActor, outputs: Array, step: TimeStep, noise: Any) -> Preferences:
        """Each agent's, given what those before it would draw with this noise."""
        return actor.decode(outputs, self.choose(actor, outputs, step, noise, "sample").action, step).preferences()


class MAT(CentralCriticSettings, ActorCritic):
    """PPO with a transformer that reads all observations and picks each agent's action in turn. It acts centrally."""

    name = "mat"
    presets = [*PPO_PRESETS, *TEAM_CRITIC_PRESETS]

    blocks: int = setting(1, "Blocks in the transformer's encoder, and in its decoder.", low=1, high=MOST_COPIES)
    share_rewards: bool = True
    team_noise: float = fixed(0.0)  # an agent's noise must not depend on the actions that it reads
    team_noise_end: float = fixed(1.0)

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, critic_key = jax.random.split(key)
        critic = ValueCritic(team, self, critic_key, self.critic_input())
        return ActorAndCritic(TransformerActor(team, self, actor_key), critic)

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        return ActorPolicy(state.weights.actor, state.normaliser, head=Autoregressive())

    def actor_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """PPO's loss, with each agent's ratio conditioned on the actions that those before it took."""
        return self.policy_loss(weights.actor(batch), target, batch)

    def is_cooperative(self) -> bool:
        return True  # whatever the rewards, since each agent reads the observations and actions of the others

    def communicates(self) -> bool:
        return True

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return super().adapt_to_task(team, shape, steps, memory).with_defaults(**ppo_defaults(self, team, steps))

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        require_no_entity_actions(self.name, self, team)

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        central = (
            "This policy acts centrally: each agent's action depends on all of the team's observations, and on the "
            "actions of the agents before it."
        )
        return [central, *super().notes(team, shape)]
