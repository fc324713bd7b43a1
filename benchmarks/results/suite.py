"""The five unlike tasks on which MAPPO's defaults are chosen. Built here, they have no preset."""

from typing import Any

from covey.envs.suites import jaxmarl, jumanji
from covey.envs.tasks.particles.tasks import Spread


def spread() -> Spread:
    """Dense rewards, 25 steps, discrete actions."""
    return Spread()


def continuous_spread() -> Spread:
    """Dense rewards, 25 steps, continuous actions."""
    return Spread(continuous_actions=True)


def foraging() -> Any:
    """Sparse rewards, up to 100 steps, and two agents who must act at once."""
    return jumanji.make("LevelBasedForaging", grid_size=14)


def smacv2() -> Any:
    """Dense rewards, masks, deaths, and five agents of random types."""
    return jaxmarl.make("HeuristicEnemySMAX", scenario="smacv2_5_units")


def coord_ring() -> Any:
    """Sparse rewards with shaping, 400 steps, and large observations."""
    return jaxmarl.make("overcooked", layout="coord_ring")
