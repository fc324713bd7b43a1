"""The critic of joint actions, Q_i(x, a_1, …, a_N), as MADDPG, SAC and COMA use it."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core import Action, Observation, ObservationSpec, Team, zero_unless
from covey.parts.agents.memory import ActionInputs
from covey.parts.layers.settings import ArchitectureSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import split_by_role
from covey.parts.networks.team_network import TeamNetwork, mlp_settings, observing
from covey.parts.rl.action_values import ActionValues, of_choices
from covey.parts.rl.batch import Batch, Critic
from covey.parts.rl.distributions import action_features, split_outputs, with_acted_flag

_EMBEDDING_WIDTH = 16
# Together, an agent's allies add no more to its value than this many would. A crowd's plain sum would swing with
# every update.
_MOST_ALLIES = 2


class ActionValueNetwork(eqx.Module):
    """Q_i for every agent i.

    One network embeds each agent's observation and action. If the critic is centralised, a Q head then reads an
    agent's embedding, the sum of its team-mates', the state and the other teams' actions. So what is learned of one
    agent's actions holds for all in its role, and the cost is linear in the team's size. The first entries of the
    embeddings of an agent's side also add straight into its Q.

    A recurrent, attention or graph network comes before all this, and turns each agent's history into features. It
    never sees the present actions, so that agent i's gradient passes through its own action alone.
    """

    history: TeamNetwork | None
    embedding: TeamNetwork
    q_head: TeamNetwork | None
    sides: tuple[int, ...] = eqx.field(static=True)  # for each agent
    choices: int = eqx.field(static=True)
    output_layers: ClassVar[tuple[str, ...]] = ("q_head",)

    def __init__(
        self, team: Team, settings: ArchitectureSettings, key: PRNGKeyArray, centralised: bool, choices: int = 0
    ) -> None:
        """With `choices`, it has that many further outputs for each agent, which `with_choices` gives."""
        embedding_key, head_key = jax.random.split(key)
        encoder, settings = getattr(settings, "encoder", None), settings.for_critic()
        width, extra, previous = _EMBEDDING_WIDTH if centralised else 1, team.action_size + 1, ActionInputs.of(settings)
        if settings.recurrent or settings.network != "mlp" or previous.size(team):
            history_key, embedding_key = jax.random.split(embedding_key)
            features = ObservationSpec(settings.hidden[-1])
            self.history = TeamNetwork(
                team, settings, history_key, outputs=features.size, extra=previous.size(team), encoder=encoder
            )
            readers, plain = observing(team, features), mlp_settings(settings, features).replace(recurrent=False)
            self.embedding = TeamNetwork(readers, plain, embedding_key, outputs=width + choices, extra=extra, gain=0.3)
        else:
            self.history = None
            self.embedding = TeamNetwork(
                team, settings, embedding_key, outputs=width + choices, extra=extra, gain=0.3, encoder=encoder
            )
        self.q_head, self.sides, self.choices = None, team.side_numbers, choices
        if centralised:
            shared, rivals, embeddings = team.state, team.rivals, ObservationSpec(2 * width)
            if shared and rivals:
                shared = dataclasses.replace(shared, size=shared.size + rivals.size * (rivals.action_size + 1))
            one_layer = mlp_settings(settings, embeddings).replace(hidden=settings.hidden[-1:], recurrent=False)
            self.q_head = TeamNetwork(
                observing(team, embeddings), one_layer, head_key, outputs=1 + choices, shared=shared, gain=0
            )

    def __call__(self, batch: Batch, hidden: Hidden, own: Array, others: Array) -> Float[Array, "time sequence agent"]:
        """Each agent's value of its `own` action, while its team-mates take theirs from `others`."""
        return self.with_choices(batch, hidden, own, others)[0]

    def with_choices(self, batch: Batch, hidden: Hidden, own: Array, others: Array) -> tuple[Array, Array]:
        """The same, and each agent's further outputs."""
        steps, observations = batch.steps, batch.observations
        if self.history is not None:
            observations = split_by_role(self.read_history(batch, hidden)[1], observations)

        def embed(actions: Array) -> list[Array]:
            inputs = Inputs(observations, steps.first, steps.acting, with_acted_flag(actions, steps.acting))
            outputs = zero_unless(steps.alive, self.embedding.unroll(None, inputs)[1])
            return jnp.split(outputs, [outputs.shape[-1] - self.choices], -1)

        own_embeddings, by_choice = embed(own)
        if self.q_head is None:
            return own_embeddings[..., 0], by_choice
        embeddings = own_embeddings if others is own else embed(others)[0]
        team_mates = max(embeddings.shape[-2] - 1, 1)
        of_team_mates = (embeddings.sum(-2, keepdims=True) - embeddings) / team_mates**0.5
        joined = split_by_role(jnp.concatenate([own_embeddings, of_team_mates], -1), observations)
        _, head = self.q_head.unroll(None, Inputs(joined, steps.first, steps.acting, None, _shared_input(batch)))
        on_side = jax.nn.one_hot(jnp.asarray(self.sides), max(self.sides) + 1)  # [agent, side]
        side_totals = embeddings[..., 0] @ on_side
        of_allies = side_totals @ on_side.T - embeddings[..., 0]
        values = own_embeddings[..., 0] + head[..., 0] + of_allies * min(1, _MOST_ALLIES / team_mates)
        return values, by_choice + head[..., 1:]

    def read_history(self, batch: Batch, hidden: Hidden) -> tuple[Hidden, Array]:
        assert self.history is not None
        inputs = Inputs(batch.observations, batch.steps.first, batch.steps.acting, batch.previous_actions)
        return self.history.unroll(hidden, inputs, batch.steps.links)


class ActionValueCritics(Critic):
    """The hidden states of one or more independent critics."""

    critics: tuple[ActionValueNetwork, ...]

    def initial_hidden(self, batch: tuple[int, ...]) -> Hidden:
        histories = (critic.history for critic in self.critics)
        return tuple(None if history is None else history.initial_hidden(batch) for history in histories)

    def hidden_states(self, batch: Batch) -> Hidden:
        pairs = zip(self.critics, self.start_of(batch), strict=True)
        return tuple(critic.read_history(batch, hidden)[0] for critic, hidden in pairs)

    @property
    def reads_rival_actions(self) -> bool:
        return self.critics[0].q_head is not None


class QCritic(ActionValueCritics):
    """MADDPG's critic, which estimates an action value Q_i for every agent i.

    It can hold several independent critics, as TD3 does.

    Args:
        team: The agents that the critic is for.
        settings: The settings that choose the architecture. Pass the algorithm itself.
        keys: One random key for each independent critic.
        centralised: Whether each agent's critic also reads the global state, and its team-mates' observations and
            actions. A centralised critic must be the field `critic` of the weights, and the algorithm's `reads_state`
            must return True.
    """

    def __init__(
        self, team: Team, settings: ArchitectureSettings, keys: Sequence[PRNGKeyArray], centralised: bool = True
    ) -> None:
        self.critics = tuple(ActionValueNetwork(team, settings, key, centralised) for key in keys)

    def __call__(
        self, batch: Batch, own: Array | None = None, others: Array | None = None
    ) -> Float[Array, "critic time sequence agent"]:
        """Return every critic's value for each agent, when it takes its `own` action and its team-mates take `others`.

        `own` and `others` both have the shape `[time, sequence, agent, team.action_size]`. The last axis holds a
        one-hot vector for each head, and then the continuous part. Both default to the actions in the batch.
        """
        taken = action_features(batch.team, batch.actions)
        own, others = (taken if actions is None else actions for actions in (own, others))
        pairs = zip(self.critics, self.start_of(batch), strict=True)
        return jnp.stack([critic(batch, hidden, own, others) for critic, hidden in pairs])

    def first_critic_values(self, batch: Batch, own: Array) -> Float[Array, "time sequence agent"]:
        """Return only the first critic's values, when each agent takes its `own` action.

        The agent's team-mates take the actions in the batch.
        """
        return self.critics[0](batch, self.start_of(batch)[0], own, action_features(batch.team, batch.actions))


class ChoiceValues(NamedTuple):
    """An action's value is `common` plus a term for each of its heads. An agent that does not act has no such terms."""

    common: Float[Array, "... agent"]
    by_choice: ActionValues

    def of(self, choices: Int[Array, "... agent head"]) -> Float[Array, "... agent"]:
        """Return each agent's value of these choices."""
        return self.common + of_choices(self.by_choice, choices)

    def expected(self, probabilities: ActionValues) -> Float[Array, "... agent"]:
        """Return each agent's expected value, if it chooses with these probabilities."""
        return self.common + (probabilities * self.by_choice).sum((-2, -1))


class ChoiceCritic(ActionValueCritics):
    """`QCritic` with an output for each of an agent's own discrete choices: Q_i(x, ·, a_−i)."""

    def __init__(
        self, team: Team, settings: ArchitectureSettings, keys: Sequence[PRNGKeyArray], centralised: bool = True
    ) -> None:
        outputs = team.heads * team.choices
        self.critics = tuple(ActionValueNetwork(team, settings, key, centralised, outputs) for key in keys)

    def __call__(
        self, batch: Batch, own: Float[Array, "time sequence agent dim"] | None = None, others: Action | None = None
    ) -> list[ChoiceValues]:
        """Return each critic's values, given the continuous part of an agent's `own` action, and the `others`' actions.

        By default both are the batch's.
        """
        team = batch.team
        of_others = action_features(team, batch.actions if others is None else others)
        no_choice = jnp.full_like(batch.actions.discrete, -1)  # which is one-hot as all zeros
        of_own = action_features(team, Action(no_choice, batch.actions.continuous if own is None else own))
        if not team.heads and own is None and others is None:
            of_own = of_others  # which spares a pass of the network
        open_choices = team.legal(batch.steps) & batch.steps.acting[..., None, None]
        values = []
        for critic, hidden in zip(self.critics, self.start_of(batch), strict=True):
            common, scores = critic.with_choices(batch, hidden, of_own, of_others)
            values.append(ChoiceValues(common, jnp.where(open_choices, split_outputs(team, scores)[0], 0)))
        return values


def _shared_input(batch: Batch) -> Observation | None:
    """The state and the other teams' actions. If the team's own observations are all that there is, it is None."""
    if batch.team.state is None:
        return None
    if batch.rival_actions is None:
        return batch.state
    return batch.state._replace(vector=jnp.concatenate([batch.state.vector, batch.rival_actions], -1))
