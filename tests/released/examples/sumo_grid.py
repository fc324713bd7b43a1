"""Four traffic signals in SUMO, on a network that comes with sumo-rl.

covey train mappo examples/sumo_grid.py:make
"""

import os
from pathlib import Path

import sumo  # eclipse-sumo's package, which holds the simulator


def make(seconds=1000):
    os.environ.setdefault("SUMO_HOME", sumo.SUMO_HOME)
    import sumo_rl  # it refuses to be imported without that variable

    network = Path(sumo_rl.__file__).parent / "nets" / "2x2grid"
    return sumo_rl.parallel_env(
        net_file=str(network / "2x2.net.xml"),
        route_file=str(network / "2x2.rou.xml"),
        num_seconds=seconds,
        sumo_warnings=False,
    )
