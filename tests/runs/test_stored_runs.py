"""What a release stored opens in every later one. Never write it anew: mend the code, or add a migration."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from support.runs import checkpoints
from support.stored import (
    BUDGET,
    RECORDINGS,
    RELEASED_FORMATS,
    RUNS,
    STORED,
    STUDIES,
    actions_of,
    continued,
    copy_here,
    expected_path,
)

import covey
from covey.algorithms.dial import CommunicatingQLearning
from covey.api.session.monitor import Monitor
from covey.core import index
from covey.parts import A2CDefaults, OnPolicy, QLearning
from covey.parts.learners import actor_critic
from covey.storage.files import load_arrays

# Runs whose learning has been corrected since their release, as "format-2/mappo", each with what was corrected. They
# resume from their stored arrays like any other, but do not reach the values that their release did.
CORRECTED = {
    f"format-{number}/self-play-pool": "Past versions are drawn by how hard they are, and were drawn evenly."
    for number in (1, 2)
}

# The machine, the libraries and the test environments may all have changed since, and a clone's data has moved.
HARMLESS = ("paid alike", "will round differently", "code of the environment", "the run uses the new data.")
HARMLESS += ("An earlier release trained some of these trials",)


def stored(names, quick=None, in_ci=lambda folder: False):
    """The folders of these names, in every format. Given `quick`, the others are left to CI or to the slow tests."""
    folders = sorted(folder for name in names for folder in STORED.glob(f"format-*/{name}"))
    marks = {folder: pytest.mark.ci if in_ci(folder) else pytest.mark.slow for folder in folders}
    ids = {folder: f"{folder.parent.name}-{folder.name}" for folder in folders}
    is_quick = {folder: quick is None or ids[folder].endswith(quick) for folder in folders}
    return pytest.mark.parametrize(
        "folder",
        [pytest.param(folder, marks=() if is_quick[folder] else marks[folder], id=ids[folder]) for folder in ids],
    )


def learn_as_the_release_did(folder, monkeypatch):
    """Undo four later changes, so that the values which a resumed run reaches can show a misplaced array."""

    def batch(self, state, progress, key, number):
        return self._sample(state, jax.random.fold_in(key, number)).replace(progress=progress)

    def update_normalisers(self, state, steps):
        return OnPolicy._update_normalisers(self, state, index(steps, slice(-1)))

    monkeypatch.setattr(QLearning, "_batch", batch)
    monkeypatch.setattr(CommunicatingQLearning, "_update_normalisers", update_normalisers)
    if "clip_final_values = true" not in (folder / "config.toml").read_text():
        monkeypatch.setattr(actor_critic, "clip_final_values", lambda values, *_: values)
    if "bootstrap_moments = false" not in (folder / "config.toml").read_text():
        monkeypatch.setattr(A2CDefaults, "moments_bootstrap", True)


def assert_acts_as_it_did(run):
    recorded = json.loads((run / "actions.json").read_text())
    assert len({json.dumps(step) for step in recorded}) > 1
    np.testing.assert_allclose(actions_of(run), recorded, atol=1e-4)


def assert_holds_the_stored_arrays(path, stored_path, prefix=""):
    (old, about), (new, _) = load_arrays(stored_path), load_arrays(path)
    old = {name: array for name, array in old.items() if name.startswith(prefix)}
    assert old
    if about["format"] == 1:  # it named and divided its arrays otherwise, and kept hidden states that nothing reads
        values = np.concatenate([array.ravel() for array in new.values()])
        for name, array in old.items():
            assert "/hidden/" in name or np.isin(array[~np.isnan(array)], values).all(), name
        return
    for name, array in old.items():
        np.testing.assert_array_equal(new[name], array, err_msg=name, strict=True)


def test_only_released_formats_are_stored_and_the_last_has_everything():
    assert {folder.name for folder in STORED.glob("format-*")} == {f"format-{number}" for number in RELEASED_FORMATS}
    names = {folder.name for folder in STORED.glob(f"format-{RELEASED_FORMATS[-1]}/*")}
    assert names == {*RUNS, *RECORDINGS, *STUDIES, "search"}, "Run `python -m support.stored` in tests/."


@stored(RUNS)
def test_a_stored_policy_acts_as_it_did(folder):
    assert_acts_as_it_did(folder)
    assert covey.load(f"{folder}@best", encoder=RUNS[folder.name].encoder).steps > 0


@stored(
    [*RUNS, *STUDIES, "search"],
    quick=("1-mappo", "1-ow-qmix", "2-muon"),
    in_ci=lambda folder: (
        folder.parent.name == "format-1" or folder.name in ("clone", "pack", "own-code", "hosted-qmix")
    ),
)
def test_what_was_stored_resumes_from_its_arrays_and_reaches_its_budget(folder, caplog, monkeypatch):
    def save_again_and_begin(monitor):
        if not saved_again.exists():
            monitor.save()
            shutil.copytree(folder.name, saved_again)
        return do_due_work(monitor)

    saved_again, do_due_work = Path("saved-again", folder.name), Monitor.do_due_work
    if folder.name in RUNS:
        learn_as_the_release_did(folder, monkeypatch)
        monkeypatch.setattr(Monitor, "do_due_work", save_again_and_begin)
    found, expected = continued(copy_here(folder)), json.loads(expected_path(folder).read_text())
    # That run names support/own.py, which has been edited since.
    harmless = [*HARMLESS, *["has changed since the checkpoint"] * (folder.name == "own-algorithm")]
    assert [message for message in caplog.messages if not any(words in message for words in harmless)] == []
    if folder.name in RUNS:
        assert_holds_the_stored_arrays(checkpoints(saved_again)[-1], checkpoints(folder)[-1], "state/")
        # This policy was made from the restored state, so it shows that the weights went to their own places.
        assert_holds_the_stored_arrays(saved_again / "policy.safetensors", folder / "policy.safetensors")
        assert_acts_as_it_did(saved_again)
    assert found["metrics"][-1]["steps"] >= BUDGET
    assert len(found["metrics"]) == len(expected["metrics"])
    assert np.isfinite(found["weight_norms"]).all()
    if folder.relative_to(STORED).as_posix() in CORRECTED:
        return
    # The tolerance is for another CPU's rounding. One misplaced array changes these values by far more.
    for row, expected_row in zip(found["metrics"], expected["metrics"], strict=True):
        assert {name: row[name] for name in expected_row} == pytest.approx(expected_row, rel=1e-3, abs=1e-5)
    assert found["weight_norms"] == pytest.approx(expected["weight_norms"], rel=1e-4, abs=1e-6)
    assert found.get("scores", []) == pytest.approx(expected.get("scores", []), rel=1e-5)


@stored(RUNS, quick=(), in_ci=lambda folder: folder.name in ("muon", "one-team-of-opponents", "soccer"))
def test_a_stored_run_is_scored_exported_and_reported(folder):
    run = copy_here(folder)
    policy = covey.load(run, encoder=RUNS[folder.name].encoder)
    scores = covey.evaluate(policy, episodes=2, trust=True).teams  # whoever runs the tests did not train it
    assert scores and all(np.isfinite(score.values).sum() == 2 for score in scores.values())
    assert covey.export(policy, "policy.onnx")["steps"] == policy.steps
    onnx.checker.check_model("policy.onnx")
    continued(run)  # only a finished run is reported
    assert len(covey.report(run, episodes=2, replays=0).table) > 1


@stored(["study", "own-code"])
def test_a_stored_study_is_reported(folder):
    table = covey.report(copy_here(folder), replays=0).table
    assert [row[:3] for row in table[1:]] == [[*STUDIES[folder.name]["envs"], "ippo", "1"]]  # one seed is unfinished


@stored(RECORDINGS, quick=(), in_ci=lambda folder: folder.name == "logs")
def test_a_stored_recording_is_cloned(folder):
    recipe = RUNS["clone"]
    options = {"algo_options": recipe.algo_options | {"lr": 0.02}, "env_options": recipe.env_options}
    rows = covey.train("bc", recipe.env, data=folder, steps=BUDGET, eval_episodes=1, quiet=True, **options).metrics
    assert rows[-1]["loss"] < 0.7 * rows[0]["loss"]
