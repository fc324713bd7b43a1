"""The task that is named `battle`."""

from covey.core.env import Env
from covey.envs.tasks.battle.simulator import BattleSimulator
from covey.envs.tasks.battle.trained import TrainedBattle


class Battle(BattleSimulator):
    """Two armies on a grid, 64 a side by default, each soldier an agent."""

    def as_trained(self) -> Env:
        return TrainedBattle(self)
