"""`record` and `write_episodes`."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from covey.api.matches import Match, open_for
from covey.config.environments.names import EnvLike
from covey.config.environments.recordings import describe_environment
from covey.config.environments.source import EnvSource
from covey.config.teams import Players
from covey.core.conversion import as_count, as_path
from covey.core.limits import MOST_EPISODES
from covey.data.logs import episodes_from_logs
from covey.data.writing import UNFINISHED, require_writable, write_folder
from covey.play.evaluators import Evaluator
from covey.runtime.jax_settings import covey_jax_settings
from covey.user_code.callers_modules import keeping_imports
from covey.user_code.fingerprints import Fingerprint, code_digest
from covey.user_code.loading import load_code
from covey.user_code.trust import honours_trust


@covey_jax_settings()
@honours_trust
def record(
    policy: Players,
    out: str | os.PathLike[str],
    env: EnvLike | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    sample: bool | None = None,
    member: int | None = None,
    env_options: Mapping[str, Any] | None = None,
    trust: bool = False,
    **settings: Any,
) -> Path:
    """Play a policy and save its episodes in a folder, with one NumPy file for each episode.

    The episodes are those that `evaluate` would play with the same seed. `BC` can learn from the folder.
    If a recording was interrupted or has failed, the same call finishes it.

    Args:
        policy: A run, a loaded policy, a rule, a script or `"random"`, or a mapping from teams' names to those.
        out: The folder to write, which must be new or empty, or hold this recording unfinished.
        env: The environment. By default, it is the one that the policy was trained on.
        episodes: The number of episodes to record.
        seed: The random seed of the episodes.
        sample: Whether to sample the actions, as in `evaluate`.
        member: The member of an ensemble that plays, as in `evaluate`.
        env_options: Options of the environment, as in `evaluate`.
        trust: Allow code that a run names, although you have not named it on this machine.
        **settings: Settings for how the environment is played, as in `evaluate`.

    Returns:
        The path of the folder.
    """
    path, episodes = as_path("out", out), as_count("episodes", episodes, high=MOST_EPISODES)
    require_writable(path)
    source, evaluator = Match(policy, env, env_options or {}, settings, sample, member).opened(is_recorded=True)
    with contextlib.closing(evaluator):
        about = describe_environment(source, is_played=True) | {UNFINISHED: _attempt(source, evaluator, seed)}
        stream = f"{seed} evaluation"
        write_folder(path, source.spec, about, lambda first: evaluator.episodes(episodes, stream, first), episodes)
    return path


@covey_jax_settings()
@keeping_imports
def write_episodes(
    episodes: Iterable[Iterable[Mapping[str, Any]]],
    out: str | os.PathLike[str],
    env: EnvLike,
    *,
    env_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Path:
    """Convert your own logs of an environment into a folder of episodes, in the format that `record` writes.

    Each episode is a sequence of steps, and each step is a dict. Its values are dicts by agent, as in PettingZoo. A
    step has the `"observations"`, optionally the `"infos"` that hold action masks, the `"actions"` that were taken, and
    the `"rewards"` and `"terminations"` that resulted from those actions.

    The last step of an episode may hold only the final observations. If an episode ends before all of its agents have
    terminated, it is treated as cut off by a time limit.

    Args:
        episodes: The logged episodes. They are read one at a time, so you can pass a generator.
        out: The folder to write, which must be new or empty, or hold what an unfinished call left.
        env: The environment that the logs come from. It supplies the agents and their spaces.
        env_options: Options of the environment, as in `train`.
        **settings: Settings for how the environment is played, as in `evaluate`.

    Returns:
        The path of the folder.
    """
    require_writable(path := as_path("out", out))
    source = open_for(None, env, env_options or {}, settings)
    adapter = source.adapter.with_spec(state=None, masked=source.spec.heads > 0)
    about = describe_environment(source, is_played=False) | {UNFINISHED: {"players": "logs", "digest": None}}
    write_folder(path, adapter.spec, about, lambda first: episodes_from_logs(adapter, episodes))
    return path


def _attempt(source: EnvSource, evaluator: Evaluator, seed: int) -> dict[str, str]:
    """What tells a later `record` whether it plays the same episodes as this one."""
    members = evaluator.assignment.members
    weights = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(evaluator.fixed_policies)]
    players = [seed, *((team.agents, algorithm.name, algorithm.sample) for team, algorithm in members)]
    settings = source.settings.values() | {"workers": None, "worker_timeout": None}  # which change no episode
    code = [source.identity, *(code_digest(type(algorithm)) for _, algorithm in members)]
    code += [Fingerprint(load_code(rule.code)).digest for rule in source.env.rules]
    return {"players": _digest(repr(players).encode(), *weights), "digest": _digest(repr([settings, code]).encode())}


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
