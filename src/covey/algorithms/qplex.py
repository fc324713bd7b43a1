"""QPLEX (Wang et al. 2021): QMIX's loss, with a duplex dueling mixer."""

from typing import Literal

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.qmix import TEAM_REWARD, ValueFactorisation
from covey.core.limits import MOST_WIDTH
from covey.core.settings import setting
from covey.core.team import Team
from covey.parts.layers.mixers import DuplexMixer
from covey.parts.rl.action_values import ActionValues, chosen_values, greedy_actions
from covey.parts.rl.batch import Batch
from covey.parts.rl.normalisers import StateNormaliser


def duplex_value(
    mixer: DuplexMixer, q: ActionValues, choices: Int[Array, "time sequence agent head"], batch: Batch
) -> Float[Array, "time sequence"]:
    """Q_tot of these choices. Each agent's advantage is against its best legal action."""
    steps = batch.steps
    utilities, best = (chosen_values(q, each, steps) for each in (choices, greedy_actions(batch.team, q, steps)))
    one_hot = jax.nn.one_hot(choices, batch.team.choices) * steps.acting[..., None, None]
    return mixer(utilities, best, one_hot.reshape(*choices.shape[:-2], -1), batch.state)


class QPLEX(ValueFactorisation):
    """Each agent's advantage is weighted by a function of the joint action, so that any Q-function can be fitted."""

    name = "qplex"
    _joint_value = staticmethod(duplex_value)

    gamma: float = 0.95
    team_reward: Literal["mean", "sum"] = setting("mean", TEAM_REWARD, overrides=True)
    hyper_width: int = setting(
        64, "The width of the networks that give the mixer's weights from the state.", low=1, high=MOST_WIDTH
    )

    def reads_state(self) -> bool:
        return True

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> DuplexMixer:
        return DuplexMixer(team.size, team.action_size, StateNormaliser.spec(team), key, self.hyper_width)
