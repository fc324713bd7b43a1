"""The order parameter against temperature, for MF-Q and by Monte Carlo. It draws docs/images/ising.png.

A transition is where the mean order, joined by straight lines between the temperatures, falls through one half.
"""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import covey
from covey.core import Env
from covey.envs.tasks.crowds import Ising

TEMPERATURES = np.array([0.9, 1.1, 1.2, 1.3, 1.5, 1.8])
SIZE, COUPLING, SEEDS, EPISODES, SWEEPS = 20, 0.5, 5, 8, 2000
ONSAGER = 2 * COUPLING / np.log(1 + np.sqrt(2))


class Signed(Env):
    """The task, for as many steps as Monte Carlo has sweeps, and reporting the mean spin with its sign."""

    task = Ising(size=SIZE, max_cycles=SWEEPS)
    spec = dataclasses.replace(task.spec, metrics=("magnetisation",))

    def reset(self, key):
        return self.signed(*self.task.reset(key))

    def step(self, state, actions, key):
        return self.signed(*self.task.step(state, actions, key))

    def signed(self, state, step):
        return state, step._replace(metrics={"magnetisation": 2 * state.choices.mean() - 1})


def learned(temperature: float, seed: int, mean_action: str) -> np.ndarray:
    """The mean spin at the end of each episode."""
    algorithm = covey.MFQ(temperature=(temperature,), mean_action=mean_action)
    with tempfile.TemporaryDirectory() as out:
        run = covey.train(algorithm, "ising", seed=seed, eval_episodes=1, out=out, quiet=True)
        found = covey.evaluate(run, Signed, episodes=EPISODES, seed=seed)
    return found.metrics["magnetisation"].values


def monte_carlo(temperature: float, seed: int) -> np.ndarray:
    """Metropolis, on the two colours of a chessboard in turn."""
    random = np.random.default_rng(seed)
    spins, colours = random.choice([-1, 1], (EPISODES, SIZE, SIZE)), np.indices((SIZE, SIZE)).sum(0) % 2
    for half in range(2 * SWEEPS):
        around = sum(np.roll(spins, shift, axis) for axis in (1, 2) for shift in (1, -1))
        flips = random.random(spins.shape) < np.exp(-2 * COUPLING * spins * around / temperature)
        spins = np.where(flips & (colours == half % 2), -spins, spins)
    return spins.mean((1, 2))


def transition(orders: np.ndarray) -> float:
    after = np.argmax(orders < 0.5)
    return np.interp(0.5, orders[[after, after - 1]], TEMPERATURES[[after, after - 1]])


METHODS = {
    "MF-Q, on the same step's mean action": lambda temperature, seed: learned(temperature, seed, "same"),
    "MF-Q, on the previous step's": lambda temperature, seed: learned(temperature, seed, "previous"),
    "Monte Carlo": monte_carlo,
}

figure = Figure(figsize=(5.6, 3.4), layout="constrained")
axes = figure.subplots()
for (name, method), marker in zip(METHODS.items(), "o^s", strict=True):
    spins = np.array([[method(temperature, seed) for temperature in TEMPERATURES] for seed in range(SEEDS)])
    orders = abs(spins).mean(-1)
    print(f"{name}: the transition is at {transition(orders.mean(0)):.2f}, and by seed at", end=" ")
    print(*(f"{transition(own):.2f}" for own in orders))
    print(f"  Of {EPISODES} episodes at T = {TEMPERATURES[0]}, these end up, by seed:", *(spins[:, 0] > 0).sum(-1))
    axes.plot(TEMPERATURES, orders.mean(0), marker=marker, label=name)
    axes.fill_between(TEMPERATURES, orders.min(0), orders.max(0), alpha=0.15)
axes.axvline(ONSAGER, color="grey", linestyle=":", label="Onsager's transition")
axes.set(xlabel="temperature", ylabel="order: |mean spin|", ylim=(0, 1.35), yticks=np.linspace(0, 1, 5))
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="upper right", fontsize="small")
figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "ising.png", dpi=110)
