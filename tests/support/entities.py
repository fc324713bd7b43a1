"""Environments with entities, in a module that worker processes can import."""

import runpy
from pathlib import Path

import numpy as np
from gymnasium import spaces

_EXAMPLE = Path(__file__).parents[2] / "examples" / "nearest.py"
NEAREST = f"{_EXAMPLE}:Nearest"
Nearest = runpy.run_path(str(_EXAMPLE))["Nearest"]
POINTING = {"entities": ["targets:4"], "entity_actions": "targets"}


class Boxes(Nearest):
    """The targets as a padded Box with a mask, beside entries that are no entities."""

    def observation_space(self, agent):
        targets, flags = spaces.Box(-9, 9, (self.most, 2)), spaces.MultiBinary(self.most)
        return spaces.Dict(
            {"clock": spaces.Discrete(2), "seen": spaces.Dict({"targets": targets, "targets_mask": flags})}
        )

    def _observations(self):
        def padded(rows):
            targets = np.vstack([rows, np.full((self.most - len(rows), 2), 9.0)])
            return {"targets": targets, "targets_mask": np.arange(self.most) < len(rows)}

        return {agent: {"clock": 0, "seen": padded(rows)} for agent, rows in self.targets.items()}


class Stacked(Nearest):
    def observation_space(self, agent):
        return spaces.Sequence(spaces.Dict({"offset": spaces.Box(-1, 1, (2,)), "kind": spaces.Discrete(3)}), stack=True)

    def _observations(self):
        return {agent: {"offset": rows, "kind": np.ones(len(rows), int)} for agent, rows in self.targets.items()}
