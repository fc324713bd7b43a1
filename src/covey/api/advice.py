"""Which algorithms suit an environment."""

from covey.config.auto import MOST_FOR_A_CENTRAL_CRITIC
from covey.core import EnvSpec, Team
from covey.errors import InputError
from covey.parts import Learner
from covey.registry import ALGORITHMS, built_in_algorithm


def refusals(spec: EnvSpec) -> dict[str, str | None]:
    """For each algorithm, why it cannot train on this environment with its defaults, or None if it can."""
    reasons: dict[str, str | None] = dict.fromkeys(ALGORITHMS)
    for name in ALGORITHMS:
        algorithm = built_in_algorithm(name)
        assert algorithm is not None and issubclass(algorithm, Learner)
        try:
            algorithm().check_task(Team.of(spec), algorithm().rollout_shape)
        except InputError as error:
            reasons[name] = str(error)
    return reasons


def recommended_algorithms(spec: EnvSpec, is_paid_alike: bool) -> list[str]:
    """A few that fit, with the one to try first at the front."""
    if spec.size > MOST_FOR_A_CENTRAL_CRITIC:
        names = ["ippo", "mfac", "mfq"]
    elif spec.size == 1:
        names = ["ippo", "iddpg" if spec.dims else "iql"]
    elif spec.dims:
        names = ["mappo", "ippo", "matd3"]
    else:
        names = ["mappo", "ippo", "qmix" if is_paid_alike and len(spec.sides) == 1 else "iql"]
    reasons = refusals(spec)
    return [name for name in names if reasons[name] is None]
