"""A user's project folder: an environment in a file, a module that it imports, and a data file."""

from pathlib import Path

from support.runs import checkpoints, wait_for

ENVIRONMENT = '''
import os, time
from pathlib import Path
from helpers.base import Toy


class Slow(Toy):
    """After 40 steps it crawls, for as long as the file `brake` exists."""

    def __init__(self, brake="", fault=False):
        super().__init__(pay=float((Path(__file__).parent / "pay.txt").read_text()))
        self.brake, self.fault, self.count = brake, fault, 0

    def step(self, actions):
        self.count += 1
        if self.fault and self.count > 20:
            raise ZeroDivisionError("the simulator broke")
        if self.count > 40 and self.brake and os.path.exists(self.brake):
            Path(f"{self.brake}-{os.getpid()}").touch()
            time.sleep(0.1)
        return super().step(actions)
'''
SMALL = {"num_envs": 4, "rollout_steps": 64, "hidden": (8,)}


def write_project(folder):
    (folder / "helpers").mkdir(parents=True)
    (folder / "helpers" / "__init__.py").touch()
    (folder / "helpers" / "base.py").write_text("from support.hosted import Toy")
    (folder / "slow.py").write_text(ENVIRONMENT)
    (folder / "pay.txt").write_text("2")
    return f"{folder / 'slow.py'}:Slow"


def crawling(brake, run, process=None):
    """Wait until the run has a checkpoint and is held by the brake. Gives the ids of the processes that are."""
    wait_for(lambda: checkpoints(run) and list(brake.parent.glob(f"{brake.name}-*")), process)
    return [int(Path(path).name.rpartition("-")[2]) for path in brake.parent.glob(f"{brake.name}-*")]
