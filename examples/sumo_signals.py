"""Four traffic signals in SUMO under several patterns of demand, and the max-pressure rule to beat.

It needs: pip install sumo-rl eclipse-sumo libsumo
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import sumo  # eclipse-sumo's package, which holds the simulator
from pettingzoo.utils import BaseParallelWrapper

# Cars a second on each road, heading east, west, south and north.
DEMANDS = {
    "even": (0.1, 0.1, 0.1, 0.1),
    "morning": (0.2, 0.05, 0.1, 0.05),
    "evening": (0.05, 0.2, 0.05, 0.1),
    "weekend": (0.05, 0.05, 0.18, 0.18),
    "event": (0.17, 0.08, 0.06, 0.2),
}
ROADS = ("-h{0}1 -h{0}3", "h{0}3 h{0}1", "-v{0}1 -v{0}3", "v{0}3 v{0}1")


def make(demand="even", seconds=600):
    """The reward is minus the number of cars that stand at the signal."""
    os.environ.setdefault("SUMO_HOME", sumo.SUMO_HOME)
    os.environ.setdefault("LIBSUMO_AS_TRACI", "1")  # which is much faster than a socket
    import sumo_rl  # it reads both variables when it is imported

    routes = tempfile.TemporaryDirectory()
    flows = [
        '<flow id="{0}" from="{0}" to="{1}" probability="{2}" end="{3}" departSpeed="max" departLane="best"/>'.format(
            *road.format(number).split(), rate, seconds
        )
        for road, rate in zip(ROADS, DEMANDS[demand], strict=True)
        for number in (1, 2)
    ]
    Path(routes.name, "routes.xml").write_text(f"<routes>{''.join(flows)}</routes>")
    env = sumo_rl.parallel_env(
        net_file=str(Path(sumo_rl.__file__).parent / "nets" / "2x2grid" / "2x2.net.xml"),
        route_file=str(Path(routes.name, "routes.xml")),
        num_seconds=seconds,
        reward_fn="queue",
        add_system_info=False,
        sumo_warnings=False,
    )
    return WithPressures(env, routes)


class WithPressures(BaseParallelWrapper):
    """Adds to each signal's info the pressure of each phase: the cars in its incoming lanes, less those downstream."""

    def __init__(self, env, routes):
        super().__init__(env)
        self.routes = routes  # the folder lasts as long as the environment does

    def reset(self, seed=None, options=None):
        observations, infos = self.env.reset(seed=seed)
        signals = self.unwrapped.env.traffic_signals
        self.links = {name: own.sumo.trafficlight.getControlledLinks(name) for name, own in signals.items()}
        return observations, self.with_pressures(infos)

    def step(self, actions):
        *results, infos = self.env.step(actions)
        return *results, self.with_pressures(infos)

    def with_pressures(self, infos):
        for name, signal in self.unwrapped.env.traffic_signals.items():
            cars = {lane: signal.sumo.lane.getLastStepVehicleNumber(lane) for lane in signal.lanes + signal.out_lanes}
            gains = np.array([cars[source] - cars[target] for ((source, target, _),) in self.links[name]])
            pressures = [gains[[light in "Gg" for light in phase.state]].sum() for phase in signal.green_phases]
            infos[name] = {"pressures": pressures, "wait": infos[name].get(f"{name}_accumulated_waiting_time", 0)}
        return infos


def max_pressure(observations, infos):
    """Each signal shows the phase with the most pressure. On a tie, it keeps the present one."""
    return {name: int(np.argmax(infos[name]["pressures"] + 0.5 * seen[:4])) for name, seen in observations.items()}
