"""How many processes step a Python environment, if the user has not said. No result depends on their number."""

import math

from covey.envs.stepping.counting import StepCount
from covey.runtime.cgroups import usable_cores
from covey.runtime.devices import xla_threads

_FASTEST_STEP = 150e-6  # seconds, below which waking a worker costs about as much as it gains
_SHORTEST_JOB = 4.0  # seconds, below which starting the workers does
_MOST_FOR_A_CORE = 16


def workers_for(probed: StepCount, steps: float) -> int:
    """For about this many steps: one a core, or more if the simulator mostly waits, as for another program."""
    each = probed.seconds / max(probed.steps, 1)
    if each < _FASTEST_STEP or each * steps < _SHORTEST_JOB:
        return 1
    for_a_core = math.floor(min(probed.seconds / max(probed.cpu_seconds, 1e-9), _MOST_FOR_A_CORE))
    return min(usable_cores(), xla_threads()) * max(for_a_core, 1)  # a study gives each of its runs a few threads
