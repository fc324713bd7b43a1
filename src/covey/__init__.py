"""Covey: fast multi-agent reinforcement learning.

The names in `__all__`, here and in `covey.core` and `covey.parts`, are public. Everything else is private.
"""

from typing import TYPE_CHECKING

from covey._lazy import lazy_names
from covey.core.errors import InputError, RunError

if TYPE_CHECKING:
    from covey.algorithms.actor_critic import IAC, IPPO, MAPPO, SEAC, SNAC
    from covey.algorithms.communication import DIAL, RIAL
    from covey.algorithms.ddpg import IDDPG, MADDPG, MATD3
    from covey.algorithms.value_factorisation import CWQMIX, IQL, OWQMIX, QMIX, VDN
    from covey.api.conversion import to_pettingzoo
    from covey.api.evaluation import evaluate, watch
    from covey.api.policy import TrainedPolicy, load
    from covey.api.session import Report
    from covey.api.training import Run, resume, train
    from covey.training.iteration import Update
    from covey.training.scores import Evaluation
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "algorithms.actor_critic": ["IAC", "IPPO", "MAPPO", "SEAC", "SNAC"],
            "algorithms.communication": ["DIAL", "RIAL"],
            "algorithms.ddpg": ["IDDPG", "MADDPG", "MATD3"],
            "algorithms.value_factorisation": ["CWQMIX", "IQL", "OWQMIX", "QMIX", "VDN"],
            "api.conversion": ["to_pettingzoo"],
            "api.evaluation": ["evaluate", "watch"],
            "api.policy": ["TrainedPolicy", "load"],
            "api.session": ["Report"],
            "api.training": ["Run", "resume", "train"],
            "training.iteration": ["Update"],
            "training.scores": ["Evaluation"],
        },
    )

__all__ = [
    "CWQMIX",
    "DIAL",
    "IAC",
    "IDDPG",
    "IPPO",
    "IQL",
    "MADDPG",
    "MAPPO",
    "MATD3",
    "OWQMIX",
    "QMIX",
    "RIAL",
    "SEAC",
    "SNAC",
    "VDN",
    "Evaluation",
    "InputError",
    "Report",
    "Run",
    "RunError",
    "TrainedPolicy",
    "Update",
    "evaluate",
    "load",
    "resume",
    "to_pettingzoo",
    "train",
    "watch",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
