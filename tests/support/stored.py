"""The runs, studies, searches and recordings in tests/stored, and the values that they gave when they were continued.

At a release, `python -m support.stored`, run in tests/, adds those that its format lacks, and changes no others.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import safetensors.numpy
from mpe2 import simple_spread_v4

import covey
from covey.storage.files import FORMAT
from support import hosted, own

STORED = Path(__file__).parents[1] / "stored"
RELEASED_FORMATS = (1, 2)
BUDGET = 400
_TINY = {"hidden": (8,), "num_envs": 2, "rollout_steps": 20, "lr": 0.02}
_REPLAY = _TINY | {"replay_steps": 60, "warmup_steps": 20, "batch_steps": 8, "update_every": 10}
_SLOW = _REPLAY | {"lr": 1e-4}
_UNSHARED = {"recurrent": True, "share_weights": False}
_NARROW = {"recurrent": True, "attention_width": 4, "attention_heads": 2, "lr": 3e-3}
_SMALL_BATTLE = {"map_size": 12, "max_cycles": 10}
_SHORT = {"steps": BUDGET, "report_every": 100, "eval_every": 100, "eval_episodes": 1, "quiet": True}


class Recipe(NamedTuple):
    algo: Any
    env: str
    algo_options: dict
    env_options: dict = {}  # noqa: RUF012
    settings: dict = {}  # noqa: RUF012
    encoder: Any = None


RUNS = {
    "mappo": Recipe("mappo", "mpe2.simple_spread_v4", _TINY | {"recurrent": True, "minibatches": 1, "lr": 1e-3}),
    "ow-qmix": Recipe("ow-qmix", "spread", _REPLAY | {"hyper_width": 4, "central_hidden": (8,)}),
    "maddpg": Recipe("maddpg", "spread", _REPLAY | {"ensemble": 2}, {"continuous_actions": True}),
    "dial": Recipe("dial", "spread", _TINY),
    "mfq": Recipe("mfq", "battle", _REPLAY | {"replay_steps": 24}, _SMALL_BATTLE, {"self_play": True}),
    "unshared-mappo": Recipe(
        "mappo",
        "reference",
        _TINY | _UNSHARED | {"hidden": (6, 6), "minibatches": 2, "window": 2, "optimiser": "rmsprop", "lr": 5e-3},
        {"continuous_actions": True},
    ),
    "unshared-qmix": Recipe(
        "cw-qmix",
        "speaker-listener",
        _REPLAY | _UNSHARED | {"sequence_length": 4, "mixer_width": 4, "hyper_width": 4, "central_hidden": (4,)},
    ),
    "mixed-teams": Recipe({"adversary": "matd3", "agent": "seac"}, "adversary", _REPLAY | {"ensemble": 2, "lr": 1e-3}),
    # The agents are those of the run before, frozen.
    "frozen-team": Recipe({"adversary": "iql", "agent": None}, "adversary", _REPLAY | {"lr": 3e-3}),
    "self-play-pool": Recipe(
        "rial",
        "support.hosted:Nim",
        _TINY | {"normalise_messages": True},
        settings={"self_play": True, "opponent_pool": 3, "opponent_every": 40},
    ),
    "hosted-images": Recipe("ippo", "support.hosted:Pictures", _TINY | {"lr": 2e-3}, {}, {"image_size": 12}),
    "many-roles": Recipe(
        "mappo",
        "support.hosted:Unlike",
        _TINY | {"hidden": (3,), "recurrent": True, "minibatches": 1},
        {"continuous": True},
    ),
    "own-algorithm": Recipe(own.Reinforce, "switch", _TINY | {"lr": 3e-3}, encoder=own.Encoder),
    # From format 2 on:
    "attention": Recipe(
        "ippo", "spread", _TINY | _NARROW | {"network": "attention", "cell": "lstm", "minibatches": 1, "lr": 1e-4}
    ),
    "graph": Recipe("maddpg", "spread", _REPLAY | _NARROW | {"network": "graph", "sequence_length": 4, "lr": 1e-3}),
    "both-seats": Recipe(
        "ippo", "support.hosted:Nim", _TINY | {"lr": 3e-3}, settings={"self_play": True, "opponent_pool": 0}
    ),
    "action-critic": Recipe(
        "mfac", "spread", _TINY | {"action_critic": True, "team_noise": 0.5, "team_noise_end": 0.5, "lr": 1e-4}
    ),
    "mat-and-masac": Recipe({"adversary": "masac", "agent": "mat"}, "adversary", _SLOW, {"continuous_actions": True}),
    "qplex-and-pqn": Recipe({"adversary": "pqn", "agent": "qplex"}, "adversary", _SLOW | {"hyper_width": 4}),
    "ic3net-and-coma": Recipe({"adversary": "coma", "agent": "ic3net"}, "adversary", _TINY | {"lr": 1e-4}),
    "tarmac-and-facmac": Recipe(
        {"adversary": "facmac", "agent": "tarmac"}, "adversary", _SLOW | {"hyper_width": 4, "mixer_width": 4}
    ),
    # In format 2, those above were written before the release, and lack its last settings and records.
    "muon": Recipe(
        "mappo", "spread", _TINY | {"hidden": (8, 8), "optimiser": "muon", "lr": 1e-3}, settings={"keep_at": [100]}
    ),
    "hosted-qmix": Recipe("qmix", "mpe2.simple_spread_v4", _SLOW | {"hyper_width": 4, "mixer_width": 4}),
    "one-team-of-opponents": Recipe("vdn", "tag", _SLOW),
    "soccer": Recipe("ippo", "openspiel:markov_soccer", _TINY | {"lr": 1e-3}, {"horizon": 10}, {"self_play": True}),
    "clone": Recipe("bc", "spread", _TINY | {"lr": 1e-3}, {"max_cycles": 5}, {"data": "recording"}),
}
RECORDINGS = ("recording", "logs")  # by `record` and by `write_episodes`, both of the clone's environment
_MANY = {"algo_options": _TINY, "episodes": 20, **_SHORT}
STUDY = {"algos": ["ippo"], "envs": ["support.hosted:Toy"], "seeds": 2, **_MANY}
STUDIES = {
    "study": STUDY,
    "own-code": STUDY | {"envs": ["stored.code.beacons:Beacons"]},
    "pack": STUDY
    | {"envs": ["spread"], "pack": 2, "checkpoint_every": 200, "keep_at": [200], "algo_options": _TINY | {"lr": 1e-3}},
}
SEARCH = {"algo": "ippo", "env": "support.hosted:Toy", "search": {"lr": "1e-3..1e-1"}, "seeds": 1, **_MANY}


def stop_halfway(status):
    if status.steps >= BUDGET / 2:
        status.stop()


def actions_of(run):
    """What the policy does on made-up observations, which depend on no simulator and no generator."""
    recipe = RUNS[run.name]
    policy = covey.load(
        run, sample=False, member=1 if "ensemble" in recipe.algo_options else None, encoder=recipe.encoder
    )
    if recipe.env == "support.hosted:Nim":
        seen = [{"observation": pile, "action_mask": np.ones(2, np.int8)} for pile in (5, 4, 3, 2, 1, 0, 2, 4)]
        return [list(policy.act({"first": each}).values()) for each in seen]
    if run.name == "soccer":  # the game's own tensor, which is the same for both players
        boards = [2 * np.sin(step * np.arange(120, dtype=np.float32)) for step in range(1, 9)]
        seen = [{"observation": board, "action_mask": np.ones(5, np.int8)} for board in boards]
        return [list(map(int, policy.act({"player_0": each, "player_1": each}).values())) for each in seen]
    if recipe.env.startswith("support.hosted:"):
        env = getattr(hosted, recipe.env.partition(":")[2])(**recipe.env_options)
    elif recipe.env.startswith("mpe2"):
        env = simple_spread_v4.parallel_env()
    else:
        env = covey.to_pettingzoo(recipe.env, **recipe.env_options)
    shapes = [env.observation_space(agent).shape for agent in env.possible_agents]
    ends, actions = np.cumsum([np.prod(shape) for shape in shapes]), []
    for step in range(1, 9):
        waves = np.sin(step * np.arange(ends[-1]))
        values = {"mfq": waves > 0.9, "hosted-images": 200.0 * (np.arange(ends[-1]) // (400 * step) % 2)}
        parts = np.split(values.get(run.name, 2 * waves).astype(np.float32), ends[:-1])
        legal = {a: np.ones(env.action_space(a).n) for a in env.possible_agents} if recipe.env == "switch" else None
        chosen = policy.act(dict(zip(env.possible_agents, map(np.reshape, parts, shapes), strict=True)), legal)
        actions.append([np.asarray(action).tolist() for action in chosen.values()])
    return actions


def values_of(run):
    """A run's metrics and the sizes of its weights, in a form that does not depend on how they are stored."""
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    arrays = safetensors.numpy.load_file(run / "policy.safetensors")
    weights = [array for name, array in arrays.items() if not name.startswith("values")]  # the policies' own
    return {
        "metrics": [{name: value for name, value in row.items() if "second" not in name} for row in rows],
        "weight_norms": sorted(float(np.linalg.norm(array.astype(float))) for array in weights if array.size),
    }


def copy_here(folder):
    """Copy a stored folder into the working folder, with the recording that a clone learns from."""
    if folder.name == "clone":
        shutil.copytree(folder.with_name("recording"), "recording")
    return Path(shutil.copytree(folder, folder.name))


def logged_episode(number):
    """A user's log of five steps of `spread`, which depends on no simulator and no generator."""
    agents = [f"agent_{place}" for place in range(3)]
    for time in range(6):
        waves = np.sin((number + time + 1) * np.arange(54, dtype=np.float32)).reshape(3, 18)
        step = {"observations": dict(zip(agents, waves, strict=True))}
        actions = {agent: (number + time + place) % 5 for place, agent in enumerate(agents)}
        yield step | {"actions": actions, "rewards": dict.fromkeys(agents, -time / 4)} if time < 5 else step


def continued(folder):
    """Continue a copy of a stored folder to its end, and give what came of it."""
    if folder.name in STUDIES:
        done = covey.study(out=folder, **STUDIES[folder.name])
        assert not done.failures
        scores = [json.loads((run / "final.json").read_text())["mean_return"] for run in done.runs]
        return {"scores": scores, **values_of(done.runs[-1])}
    if folder.name == "search":
        tuning = covey.tune(out=folder, trials=2, **SEARCH)
        scores = [*tuning.scores["tuned"], *tuning.scores["default"], tuning.settings["lr"]]
        return {"scores": scores, **values_of(folder / "trials" / "0001")}
    return values_of(covey.resume(folder, encoder=RUNS[folder.name].encoder, trust=True, quiet=True).path)


def expected_path(folder):
    return STORED / "continued" / folder.parent.name / f"{folder.name}.json"


def _store_run(folder):
    algo, env, algo_options, env_options, settings, encoder = RUNS[folder.name]
    if folder.name == "frozen-team":
        algo = algo | {"agent": covey.load(folder.with_name("mixed-teams"))}
    options = {"algo_options": algo_options, "env_options": env_options, "encoder": encoder}
    # The path of a clone's data stays relative, so that it holds on any machine.
    with mock.patch.object(Path, "resolve", lambda path: path) if "data" in settings else contextlib.nullcontext():
        covey.train(algo, env, out=folder, callbacks=[stop_halfway], **options, **settings, **_SHORT)
    (folder / "actions.json").write_text(json.dumps(actions_of(folder)) + "\n")


def _store_recording(folder):
    covey.record("random", folder, "spread", episodes=3, env_options=RUNS["clone"].env_options)


def _store_logs(folder):
    covey.write_episodes(map(logged_episode, range(2)), folder, "spread", env_options=RUNS["clone"].env_options)


def _stop_short(run, env):
    """Put in the place of a finished run the same one, stopped halfway."""
    config = shutil.copy(run / "config.toml", run.with_name("halfway.toml"))
    shutil.rmtree(run)
    covey.train("ippo", env, config=config, out=run, callbacks=[stop_halfway], quiet=True)
    config.unlink()


def _store_study(folder):
    study = STUDIES[folder.name]
    _stop_short(covey.study(out=folder, **study).runs[-1], *study["envs"])


def _store_pack(folder):
    """Its process was killed just before the last checkpoint, so each seed goes on from halfway."""
    for run in covey.study(out=folder, **STUDIES["pack"]).runs:
        max((run / "checkpoints").iterdir()).unlink()
        (run / "final.json").unlink()
        shutil.copy(run / "kept" / "200.safetensors", run / "policy.safetensors")


def _store_search(folder):
    """It was cut off in its second trial, before Optuna was told of that trial's evaluations."""
    covey.tune(out=folder, trials=2, jobs=1, **SEARCH)
    lines = (folder / "optuna.journal").read_text().splitlines(keepends=True)
    last = max(number for number, line in enumerate(lines) if '"settings"' in line)
    (folder / "optuna.journal").write_text("".join(lines[: last + 1]))
    _stop_short(folder / "trials" / "0001", SEARCH["env"])
    shutil.rmtree(folder / "check")
    (folder / "best.toml").unlink()


def _remove_spare_files(folder):
    older_checkpoints = [path for own in folder.rglob("checkpoints") for path in sorted(own.iterdir())[:-1]]
    spare = [path for pattern in (".covey-lock", "*.log") for path in folder.rglob(pattern)]
    if folder.name in (
        "study",
        "search",
    ):  # without this record, they do not mind that the test environments are edited
        spare += folder.rglob("sources.json")
    for path in [*spare, *older_checkpoints]:
        path.unlink()


def _store_what_is_missing():
    writers = {"recording": _store_recording, "logs": _store_logs} | dict.fromkeys(RUNS, _store_run)
    writers |= dict.fromkeys(STUDIES, _store_study) | {"pack": _store_pack, "search": _store_search}
    (home := STORED / f"format-{FORMAT}").mkdir(exist_ok=True)
    for name, write in writers.items():
        if not (folder := home / name).exists():
            with contextlib.chdir(home):  # a run records the working folder if its environment was imported from there
                write(folder)
            _remove_spare_files(folder)
        if name not in RECORDINGS and not expected_path(folder).exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                values = continued(copy_here(folder))
            expected_path(folder).parent.mkdir(parents=True, exist_ok=True)
            expected_path(folder).write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    _store_what_is_missing()
