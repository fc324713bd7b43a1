"""A virtual environment for each peer, under .venv-peers. Neither needs torchvision to train, so it is left out."""

import subprocess
import venv
from pathlib import Path

HOME = Path(__file__).parents[2] / ".venv-peers"
_BOTH = "torch==2.13.0 pettingzoo==1.25.0 pygame tqdm"  # later PettingZoos have no particle tasks
PEERS = {
    "xuance": (
        "xuance==1.4.4 pyglet==1.5.15",
        "numpy<2 gymnasium<1.3 scipy pyyaml tensorboard wandb imageio opencv-python-headless",
    ),
    "benchmarl": ("benchmarl==1.5.2", "torchrl>=0.10,<0.12 hydra-core vmas"),
}


def python_for(peer: str) -> Path:
    folder, (package, needs) = HOME / peer, PEERS[peer]
    python, done = folder / "bin" / "python", folder / ".installed"
    if not done.exists():
        venv.create(folder, with_pip=True, clear=True)
        for words in ([*_BOTH.split(), *needs.split()], ["--no-deps", *package.split()]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *words], check=True)
        done.touch()
    return python
