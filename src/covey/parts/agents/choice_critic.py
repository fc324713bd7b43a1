"""A critic that values all of an agent's own discrete choices at once, while its team-mates' actions are fixed."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core.steps import Action
from covey.core.team import Team
from covey.parts.agents.q_critic import ActionValueCritics, ActionValueNetwork
from covey.parts.layers.settings import ArchitectureSettings
from covey.parts.rl.action_values import ActionValues, of_choices
from covey.parts.rl.batch import Batch
from covey.parts.rl.distributions import action_features, split_outputs


class ChoiceValues(NamedTuple):
    """An action's value is `common` plus a term for each of its heads. An agent that does not act has no such terms."""

    common: Float[Array, "... agent"]
    by_choice: ActionValues

    def of(self, choices: Int[Array, "... agent head"]) -> Float[Array, "... agent"]:
        return self.common + of_choices(self.by_choice, choices)

    def expected(self, probabilities: ActionValues) -> Float[Array, "... agent"]:
        return self.common + (probabilities * self.by_choice).sum((-2, -1))


class ChoiceCritic(ActionValueCritics):
    """Q_i(x, ·, a_−i), as COMA and SAC need it. The networks are those of `QCritic`, with an output for each choice."""

    def __init__(
        self, team: Team, settings: ArchitectureSettings, keys: Sequence[PRNGKeyArray], centralised: bool
    ) -> None:
        outputs = team.heads * team.choices
        self.critics = tuple(ActionValueNetwork(team, settings, key, centralised, outputs) for key in keys)

    def __call__(
        self, batch: Batch, own: Float[Array, "time sequence agent dim"] | None = None, others: Action | None = None
    ) -> list[ChoiceValues]:
        """Each critic's values, given the continuous part of each agent's `own` action, and its team-mates' actions.

        By default both are the batch's.
        """
        team = batch.team
        of_others = action_features(team, batch.actions if others is None else others)
        no_choice = jnp.full_like(batch.actions.discrete, -1)  # which is one-hot as all zeros
        of_own = action_features(team, Action(no_choice, batch.actions.continuous if own is None else own))
        if not team.heads and own is None and others is None:
            of_own = of_others  # which spares a pass of the network
        open_choices: Bool[Array, "... agent head choice"] = (
            team.legal(batch.steps) & batch.steps.acting[..., None, None]
        )
        values = []
        for critic, hidden in zip(self.critics, self.start_of(batch), strict=True):
            common, scores = critic.with_choices(batch, hidden, of_own, of_others)
            values.append(ChoiceValues(common, jnp.where(open_choices, split_outputs(team, scores)[0], 0)))
        return values
