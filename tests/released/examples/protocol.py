"""What DIAL's prisoners say in the switch riddle, and what the channel's noise does to their messages."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

import covey

SIGMAS, EPISODES, DAYS = (0.0, 0.5, 2.0), 600, 6
SITUATIONS = [("first visit", "nothing"), *((visit, bit) for visit in ("first visit", "been before") for bit in (0, 1))]


def overhear(policy):
    """Each visit as its situation, its day, the message, and whether the visitor told."""
    env = covey.to_pettingzoo("switch")
    for seed in range(EPISODES):
        observations, infos = env.reset(seed=seed)
        policy.reset(seed=seed)
        been, heard = [], "nothing"
        while env.agents:
            actions = policy.act(observations, infos)
            ((visitor, message),) = policy.messages.items()
            yield ("been before" if visitor in been else "first visit", heard), len(been), message, actions[visitor]
            been, heard = [*been, visitor], message.bits[0]
            observations, _, _, _, infos = env.step(actions)


def draw_protocol(axes, visits):
    answers = defaultdict(list)
    for situation, day, message, told in visits:
        answers[SITUATIONS.index(situation), day].append("tell" if told else str(message.bits[0]))
    for (row, day), given in answers.items():
        usual = max(set(given), key=given.count)
        share = given.count(usual) / len(given)
        colour = {"0": "#dfe7f2", "1": "#f7dd8c", "tell": "#a5d6a7"}[usual]
        axes.fill_between([day + 0.53, day + 1.47], row - 0.47, row + 0.47, color=colour, linewidth=0)
        axes.text(day + 1, row, usual + f"\n{share:.0%}" * (share < 1), ha="center", va="center")
    axes.set_yticks(range(len(SITUATIONS)), [f"{visit}, hears {heard}" for visit, heard in SITUATIONS])
    axes.set(xlabel="day", xlim=(0.5, DAYS + 0.5), ylim=(len(SITUATIONS) - 0.5, -0.5))


figure = Figure(figsize=(10, 4), layout="constrained")
panels = figure.subplot_mosaic([["protocol", sigma] for sigma in SIGMAS])
for sigma in SIGMAS:
    run = covey.train(covey.DIAL(sigma=sigma), "switch")
    visits, score = list(overhear(covey.load(run))), covey.evaluate(run, episodes=10_000).mean_return
    outputs = [message.outputs[0] for *_, message, told in visits if not told]
    panels[sigma].hist(np.clip(outputs, -8, 8), bins=64, range=(-8, 8))
    panels[sigma].set(yticks=[], title=f"σ = {sigma:g}: return {score:.2f} with true bits")
panels[SIGMAS[-1]].set_xlabel("message before noise and rounding")
panels["protocol"].set_title(f"What the visitor writes, or does (σ = {SIGMAS[-1]:g})")
draw_protocol(panels["protocol"], visits)
figure.savefig("protocol.png", dpi=110)
print("Picture: protocol.png")
