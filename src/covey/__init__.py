"""Covey: fast multi-agent reinforcement learning.

The names in `__all__`, here and in `covey.core` and `covey.parts`, are public. Everything else is private.
"""

from typing import TYPE_CHECKING

from covey._startup import lazy_names
from covey.errors import InputError, RunError

if TYPE_CHECKING:
    from covey.algorithms.bc import BC
    from covey.algorithms.coma import COMA
    from covey.algorithms.commnet import CommNet, IC3Net, TarMAC
    from covey.algorithms.dial import DIAL
    from covey.algorithms.facmac import FACMAC
    from covey.algorithms.happo import HAPPO
    from covey.algorithms.maddpg import IDDPG, MADDPG, MATD3
    from covey.algorithms.mat import MAT
    from covey.algorithms.mfac import MFAC
    from covey.algorithms.mfq import MFQ
    from covey.algorithms.ppo import IAC, IPPO, MAPPO, SNAC
    from covey.algorithms.pqn import PQN
    from covey.algorithms.qmix import IQL, QMIX, VDN
    from covey.algorithms.qplex import QPLEX
    from covey.algorithms.rial import RIAL
    from covey.algorithms.sac import ISAC, MASAC
    from covey.algorithms.seac import SEAC
    from covey.algorithms.weighted_qmix import CWQMIX, OWQMIX
    from covey.api.evaluation import evaluate, watch
    from covey.api.exporting import export
    from covey.api.pettingzoo import to_pettingzoo
    from covey.api.recording import record, write_episodes
    from covey.api.status import Status
    from covey.api.training import Run, resume, train
    from covey.play.scores import Evaluation
    from covey.policies.trained import TrainedPolicy, load
    from covey.studies.arena.tournament import Arena, arena
    from covey.studies.exploitability.responses import Exploitability, exploit
    from covey.studies.reports.page import Report, report
    from covey.studies.running import Study, study
    from covey.studies.tuning.search import Tuning, tune
    from covey.training.iteration import Update
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "algorithms.bc": ["BC"],
            "api.recording": ["record", "write_episodes"],
            "studies.exploitability.responses": ["Exploitability", "exploit"],
            "algorithms.dial": ["DIAL"],
            "algorithms.maddpg": ["IDDPG", "MADDPG", "MATD3"],
            "algorithms.mfac": ["MFAC"],
            "algorithms.mfq": ["MFQ"],
            "algorithms.ppo": ["IAC", "IPPO", "MAPPO", "SNAC"],
            "algorithms.qmix": ["IQL", "QMIX", "VDN"],
            "algorithms.rial": ["RIAL"],
            "algorithms.seac": ["SEAC"],
            "algorithms.weighted_qmix": ["CWQMIX", "OWQMIX"],
            "algorithms.coma": ["COMA"],
            "algorithms.commnet": ["CommNet", "IC3Net", "TarMAC"],
            "algorithms.facmac": ["FACMAC"],
            "algorithms.happo": ["HAPPO"],
            "algorithms.mat": ["MAT"],
            "algorithms.pqn": ["PQN"],
            "algorithms.qplex": ["QPLEX"],
            "algorithms.sac": ["ISAC", "MASAC"],
            "api.pettingzoo": ["to_pettingzoo"],
            "api.evaluation": ["evaluate", "watch"],
            "api.exporting": ["export"],
            "policies.trained": ["TrainedPolicy", "load"],
            "api.status": ["Status"],
            "api.training": ["Run", "resume", "train"],
            "studies.reports.page": ["Report", "report"],
            "studies.running": ["Study", "study"],
            "studies.arena.tournament": ["Arena", "arena"],
            "studies.tuning.search": ["Tuning", "tune"],
            "training.iteration": ["Update"],
            "play.scores": ["Evaluation"],
        },
    )

__all__ = [
    "BC",
    "COMA",
    "CWQMIX",
    "DIAL",
    "FACMAC",
    "HAPPO",
    "IAC",
    "IDDPG",
    "IPPO",
    "IQL",
    "ISAC",
    "MADDPG",
    "MAPPO",
    "MASAC",
    "MAT",
    "MATD3",
    "MFAC",
    "MFQ",
    "OWQMIX",
    "PQN",
    "QMIX",
    "QPLEX",
    "RIAL",
    "SEAC",
    "SNAC",
    "VDN",
    "Arena",
    "CommNet",
    "Evaluation",
    "Exploitability",
    "IC3Net",
    "InputError",
    "Report",
    "Run",
    "RunError",
    "Status",
    "Study",
    "TarMAC",
    "TrainedPolicy",
    "Tuning",
    "Update",
    "arena",
    "evaluate",
    "exploit",
    "export",
    "load",
    "record",
    "report",
    "resume",
    "study",
    "to_pettingzoo",
    "train",
    "tune",
    "watch",
    "write_episodes",
]


def __dir__() -> list[str]:
    return __all__
