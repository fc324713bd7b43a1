"""The actor-critic family. Each name is a configuration of one learner."""

from typing import Literal, Self

from covey.algorithms.actor_critic.learner import ActorCritic
from covey.algorithms.actor_critic.networks import CriticInput
from covey.core.errors import InputError
from covey.core.settings import setting
from covey.core.steps import RolloutShape
from covey.core.team import Team


class IPPO(ActorCritic):
    """Independent PPO: each agent's critic sees only what the agent sees."""

    name = "ippo"


class MAPPO(ActorCritic):
    """PPO with a centralised critic, which sees the global state."""

    name = "mappo"

    critic: Literal["agent", "team"] = setting(
        "agent", "agent: a pass for each agent, on the state and its own observation. team: one pass, on the state."
    )

    def critic_input(self) -> CriticInput:
        return "both" if self.critic == "agent" else "state"


class IAC(ActorCritic):
    """Independent advantage actor-critic: a network for each agent, and one step on each short rollout."""

    name = "iac"
    std_pace = 10.0  # or its few small steps could not narrow the actions within a run

    rollout_steps: int = 160
    epochs: int = 1
    minibatches: int = 1
    clip: float = 0.0
    share_weights: bool = False
    # With PPO's choices here, a critic that takes one step a rollout diverges if episodes end at a short time limit.
    lr: float = 3e-4
    momentum: float = 0.0
    layer_norm: bool = True


class SNAC(IAC):
    """IAC with one shared network."""

    name = "snac"

    share_weights: bool = True


class SEAC(IAC):
    """IAC in which each agent also learns from the experience of the others in its role."""

    name = "seac"

    borrow: float = setting(1.0, "λ, the weight of the other agents' experience.", low=0)

    def borrowing(self) -> float:
        return self.borrow

    def fitted(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        if self.share_weights:
            raise InputError("seac shares experience between separate networks. For shared weights, use snac.")
        if all(len(role.agents) == 1 for role in team.roles):
            raise InputError(
                "seac needs two or more agents with the same spaces and name prefix, to share experience between, "
                f"but {', '.join(team.agents)} have no such partner. Use iac or mappo."
            )
        return super().fitted(team, shape, steps, memory)
