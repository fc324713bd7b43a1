"""The order parameter against temperature, for MF-Q and by Monte Carlo. It draws docs/images/ising.png."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import covey

TEMPERATURES = (0.6, 0.9, 1.1, 1.2, 1.3, 1.5, 1.7, 2.0)
SIZE, COUPLING, EPISODES, SWEEPS = 20, 0.5, 32, 2000
ONSAGER = 2 * COUPLING / np.log(1 + np.sqrt(2))


def learned(temperature: float, **options: float) -> np.ndarray:
    with tempfile.TemporaryDirectory() as out:
        algorithm = covey.MFQ(temperature=(temperature,))
        run = covey.train(algorithm, "ising", env_options=options, eval_episodes=2, out=out, quiet=True)
        return covey.evaluate(run, episodes=EPISODES).metrics["order"].values


def monte_carlo(temperature: float) -> np.ndarray:
    """Metropolis, on the two colours of a chessboard in turn."""
    random = np.random.default_rng(0)
    spins, colours = random.choice([-1, 1], (EPISODES, SIZE, SIZE)), np.indices((SIZE, SIZE)).sum(0) % 2
    for half in range(2 * SWEEPS):
        around = sum(np.roll(spins, shift, axis) for axis in (1, 2) for shift in (1, -1))
        flips = random.random(spins.shape) < np.exp(-2 * COUPLING * spins * around / temperature)
        spins = np.where(flips & (colours == half % 2), -spins, spins)
    return abs(spins.mean((1, 2)))


figure = Figure(figsize=(5.6, 3.4), layout="constrained")
axes = figure.subplots()
slowly = functools.partial(learned, update_share=0.1, max_cycles=3000)
methods = {"MF-Q, half change a step": learned, "MF-Q, a tenth change": slowly, "Monte Carlo": monte_carlo}
for (name, method), marker in zip(methods.items(), "o^s", strict=True):
    low, middle, high = np.quantile([method(each) for each in TEMPERATURES], [0.25, 0.5, 0.75], axis=1)
    print(name, dict(zip(TEMPERATURES, middle.round(2).tolist(), strict=True)))
    axes.plot(TEMPERATURES, middle, marker=marker, label=name)
    axes.fill_between(TEMPERATURES, low, high, alpha=0.15)
axes.axvline(ONSAGER, color="grey", linestyle=":", label="Onsager's transition")
axes.set(xlabel="temperature", ylabel="order: |mean spin|", ylim=(0, 1.03))
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="lower left", fontsize="small")
figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "ising.png", dpi=110)
