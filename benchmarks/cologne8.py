"""RESCO's eight signals in Cologne, as sumo-rl ships them, and the mean delay of an hour's trips under a controller.

It needs: pip install sumo-rl eclipse-sumo libsumo
"""

import functools
import os
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import sumo

from covey.envs.factories import Factory


def make(**options):
    """The observations, the reward and the 5 s between decisions are sumo-rl's defaults. An episode has 720 steps."""
    os.environ.setdefault("SUMO_HOME", sumo.SUMO_HOME)
    os.environ.setdefault("LIBSUMO_AS_TRACI", "1")
    import sumo_rl

    return sumo_rl.cologne8(sumo_warnings=False, add_system_info=False, add_per_agent_info=False, **options)


def mean_delay(act, seeds=range(1000, 1003), **options):
    """In seconds, as RESCO counts it: the time lost on the way, and that spent waiting to set off."""
    delays = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            trips, flag = Path(folder, "trips.xml"), "--tripinfo-output"
            command = f"{flag} {trips} {flag}.write-unfinished {flag}.write-undeparted"
            env = Factory(make, {"additional_sumo_cmd": command, **options})()
            observations, _ = env.reset(seed=seed)
            while env.agents:
                observations = env.step(act(observations, env.unwrapped.env.traffic_signals))[0]
            env.close()
            found = ElementTree.parse(trips).findall("tripinfo")
            delays.append(np.mean([float(trip.get("timeLoss")) + float(trip.get("departDelay")) for trip in found]))
    return float(np.mean(delays))


def max_pressure(observations, signals, counts):
    """`counts` names the method of SUMO's that gives a lane's cars. On a tie, a signal keeps its phase."""
    actions = {}
    for name, signal in signals.items():
        cars, links = getattr(signal.sumo.lane, counts), signal.sumo.trafficlight.getControlledLinks(name)
        gains = np.array([cars(link[0][0]) - cars(link[0][1]) if link else 0 for link in links])
        pressures = [gains[[light in "Gg" for light in phase.state]].sum() for phase in signal.green_phases]
        actions[name] = int(np.argmax(pressures + 0.5 * (np.arange(len(pressures)) == signal.green_phase)))
    return actions


def delays_of_rules():
    def at_random(observations, signals):
        return {name: int(generator.integers(signal.num_green_phases)) for name, signal in signals.items()}

    generator = np.random.default_rng(0)
    return {
        "random play": mean_delay(at_random),
        "fixed time": mean_delay(lambda observations, signals: dict.fromkeys(observations, 0), fixed_ts=True),
        "max-pressure on all cars": mean_delay(functools.partial(max_pressure, counts="getLastStepVehicleNumber")),
        "max-pressure on queues": mean_delay(functools.partial(max_pressure, counts="getLastStepHaltingNumber")),
    }
