"""The MADDPG family. Each name is a configuration of one learner."""

from covey.algorithms.ddpg.learner import DDPG


class IDDPG(DDPG):
    """Independent DDPG: each agent's critic sees only its own observation and action."""

    name = "iddpg"


class MADDPG(DDPG):
    """DDPG with centralised critics, which see every agent's observation and action."""

    name = "maddpg"

    def reads_state(self) -> bool:
        return True


class MATD3(MADDPG):
    """MADDPG with twin critics, a delayed actor, and noise on the target actions."""

    name = "matd3"

    twin_critics: bool = True
    actor_every: int = 2
    target_noise: float = 0.2
