"""The multi-agent transformer (Wen et al. 2022). Its actor is in `parts/agents/transformer_actor.py`."""

from covey.algorithms.ppo import PPO, CentralCritic
from covey.core.settings import fixed
from covey.core.steps import RolloutShape
from covey.core.team import Team
from covey.parts.agents.actor import require_no_entity_actions
from covey.parts.agents.transformer_actor import TransformerActor, TransformerPolicy, TransformerSettings


class MAT(TransformerSettings, CentralCritic, PPO):
    """PPO with a transformer that reads all observations and picks each agent's action in turn. It acts centrally."""

    name = "mat"
    _actor_class, _policy_class = TransformerActor, TransformerPolicy

    share_rewards: bool = True
    team_noise: float = fixed(0.0)  # an agent's noise must not depend on the actions that it reads
    team_noise_end: float = fixed(1.0)

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        central = (
            "This policy acts centrally: each agent's action depends on all of the team's observations, and on the "
            "actions of the agents before it."
        )
        return [central, *super().notes(team, shape)]

    def is_cooperative(self) -> bool:
        return True  # whatever the rewards, since each agent reads the observations and actions of the others

    def communicates(self) -> bool:
        return True

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        super().check_task(team, shape)
        require_no_entity_actions(self.name, self, team)
