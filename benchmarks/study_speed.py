"""Ten seeds as a study, against ten `covey train` commands one after another. Run it on a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time

SEEDS, STEPS = 10, "--steps=500k"


def seconds(commands: list[list[str]]) -> float:
    """From an empty compile cache."""
    with tempfile.TemporaryDirectory() as scratch:
        began, env = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": scratch}
        for words in commands:
            command = [sys.executable, "-m", "covey", *words, STEPS, "--quiet"]
            subprocess.run(command, cwd=scratch, env=env, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began


together = seconds([["study", "--algos=mappo", "--envs=spread", f"--seeds={SEEDS}", "--out=study"]])
in_turn = seconds([["train", "mappo", "spread", f"--seed={seed}"] for seed in range(SEEDS)])
print(f"A study: {together:.0f} s. One after another: {in_turn:.0f} s, which is {in_turn / together:.2f}× as long.")
