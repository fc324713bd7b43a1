"""The types that environments, policies and algorithms are written against."""

from typing import TYPE_CHECKING

from covey._startup import lazy_names
from covey.core.settings import Settings, setting
from covey.core.specs import ActionSpec, EntitySpec, EnvSpec, ImageSpec, LinkSpec, ObservationSpec, Role, Side
from covey.core.steps import Action, Links, Observation, Progress, Rollout, RolloutShape, TimeStep
from covey.core.vector_env import VectorEnv
from covey.errors import InputError

if TYPE_CHECKING:
    from covey.core.algorithm import Algorithm, Metrics, Mode, Policy
    from covey.core.env import Env
    from covey.core.script import Script
    from covey.core.team import Team
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "algorithm": ["Algorithm", "Metrics", "Mode", "Policy"],
            "env": ["Env"],
            "script": ["Script"],
            "team": ["Team"],
        },
    )

__all__ = [
    "Action",
    "ActionSpec",
    "Algorithm",
    "EntitySpec",
    "Env",
    "EnvSpec",
    "ImageSpec",
    "InputError",
    "LinkSpec",
    "Links",
    "Metrics",
    "Mode",
    "Observation",
    "ObservationSpec",
    "Policy",
    "Progress",
    "Role",
    "Rollout",
    "RolloutShape",
    "Script",
    "Settings",
    "Side",
    "Team",
    "TimeStep",
    "VectorEnv",
    "setting",
]
