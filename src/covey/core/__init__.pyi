from .algorithm import Algorithm as Algorithm, Metrics as Metrics, Mode as Mode, Policy as Policy
from .env import Env as Env
from .script import Script as Script
from .settings import Settings as Settings, setting as setting
from .specs import (
    ActionSpec as ActionSpec,
    EntitySpec as EntitySpec,
    EnvSpec as EnvSpec,
    ImageSpec as ImageSpec,
    LinkSpec as LinkSpec,
    ObservationSpec as ObservationSpec,
    Role as Role,
    Side as Side,
)
from .steps import (
    Action as Action,
    Links as Links,
    Observation as Observation,
    Progress as Progress,
    Rollout as Rollout,
    RolloutShape as RolloutShape,
    TimeStep as TimeStep,
)
from .team import Team as Team
from .vector_env import VectorEnv as VectorEnv
