"""What a release stored opens in every later one. Never write it anew: mend the code, or add a migration."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.stored import RUNS, STORED, actions_of, continued, expected_path

import covey
from covey.storage.files import FORMAT

pytestmark = pytest.mark.usefixtures("users_happo")


def stored(names, quick=None):
    """The folders of these names, in every format. Given `quick`, the others are left to CI, or if they are of
    the present format, to the slow tests.
    """
    folders = sorted(folder for name in names for folder in STORED.glob(f"format-*/{name}"))
    later = {
        folder: pytest.mark.slow if folder.parent.name == f"format-{FORMAT}" else pytest.mark.ci for folder in folders
    }
    marks = {folder: [later[folder]] if quick and folder.name not in quick else [] for folder in folders}
    return pytest.mark.parametrize(
        "folder",
        [pytest.param(folder, marks=marks[folder], id=f"{folder.parent.name}-{folder.name}") for folder in folders],
    )


def test_the_present_format_has_everything_stored():
    names = {folder.name for folder in STORED.glob(f"format-{FORMAT}/*")}
    assert names == {*RUNS, "study", "search"}, "Run `python -m support.stored` in tests/."


@stored(RUNS)
def test_a_stored_policy_acts_as_it_did(folder):
    recorded = json.loads((folder / "actions.json").read_text())
    assert len({json.dumps(step) for step in recorded}) > 1
    np.testing.assert_allclose(actions_of(folder), recorded, atol=1e-4)
    assert covey.load(f"{folder}@best", encoder=RUNS[folder.name].encoder).steps > 0


@stored([*RUNS, "study", "search"], quick=["mappo", "ow-qmix"])
def test_what_was_stored_continues_to_the_values_that_its_release_gave(folder, caplog):
    expected = json.loads(expected_path(folder).read_text())
    found = continued(Path(shutil.copytree(folder, folder.name)))
    # The tolerance is for another CPU's rounding. One misplaced array changes these values by far more.
    for row, expected_row in zip(found["metrics"], expected["metrics"], strict=True):
        assert {name: row[name] for name in expected_row} == pytest.approx(expected_row, rel=1e-3, abs=1e-5)
    assert found["weight_norms"] == pytest.approx(expected["weight_norms"], rel=1e-4, abs=1e-6)
    assert found.get("scores") == expected.get("scores")
    # The machine, the libraries and the test environments may all have changed since.
    harmless = ("paid alike", "will round differently", "code of the environment")
    assert [message for message in caplog.messages if not any(words in message for words in harmless)] == []


@stored(["study"])
def test_a_stored_study_is_reported(folder):
    table = covey.report(shutil.copytree(folder, "study"), replays=0).table
    assert [row[:3] for row in table[1:]] == [["support.hosted:Toy", "ippo", "1"]]  # its second seed is unfinished
