"""CommNet (Sukhbaatar et al. 2016), IC3Net (Singh et al. 2019) and TarMAC (Das et al. 2019), trained by PPO.

A minibatch keeps each team whole, so the gradient of one agent's loss reaches the others through their messages. The
actor is in `parts/agents/messaging_actor.py`.
"""

from jaxtyping import PRNGKeyArray

from covey.algorithms.ppo import PPO, CentralCritic
from covey.core.settings import setting
from covey.core.steps import RolloutShape
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.actor import require_no_entity_actions
from covey.parts.agents.messaging_actor import MessageSettings, MessagingActor, MessagingPolicy
from covey.parts.layers.messages import Aggregator, AttentionAggregator, MeanAggregator


class MessagingPPO(MessageSettings, CentralCritic, PPO):
    """The methods below differ in how messages are joined, in their gate, and in whose rewards an agent learns from."""

    _actor_class, _policy_class = MessagingActor, MessagingPolicy

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        whom = "the neighbours that the environment names" if team.env.links.neighbours else "its team-mates"
        note = f"This policy needs communication when it acts: on every step, each agent hears from {whom}."
        return super().notes(team, shape) + ([] if self.cut_channel else [note])

    def communicates(self) -> bool:
        return not self.cut_channel

    def policy_links(self) -> tuple[str, ...]:
        return (*super().policy_links(), *(() if self.cut_channel else ("can_send", "neighbours")))

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        super().check_task(team, shape)
        require_no_entity_actions(self.name, self, team)
        if self.cut_channel and super().communicates():
            raise InputError(
                "cut_channel is the baseline without communication, but this network passes messages of its own. "
                "Leave one out."
            )


class CommNet(MessagingPPO):
    """Each agent receives the mean of the other agents' hidden states, and learns from the team's reward."""

    name = "commnet"

    share_rewards: bool = True

    def make_aggregator(self, width: int, key: PRNGKeyArray) -> Aggregator:
        return MeanAggregator(width, key)

    def has_gate(self) -> bool:
        return False


class IC3Net(MessagingPPO):
    """CommNet in which each agent learns from its own reward, and chooses whether to send a message."""

    name = "ic3net"

    gate: bool = setting(True, "Let each agent choose whether it speaks on its next step. Without this, all do.")

    def make_aggregator(self, width: int, key: PRNGKeyArray) -> Aggregator:
        return MeanAggregator(width, key)

    def has_gate(self) -> bool:
        return self.gate

    def unused_settings(self, team: Team) -> dict[str, str]:
        return super().unused_settings(team) | ({"gate": "with cut_channel"} if self.cut_channel else {})


class TarMAC(MessagingPPO):
    """Each agent uses attention over the other agents' hidden states to choose which of them to listen to."""

    name = "tarmac"

    def make_aggregator(self, width: int, key: PRNGKeyArray) -> Aggregator:
        return AttentionAggregator(width, key)

    def has_gate(self) -> bool:
        return False
