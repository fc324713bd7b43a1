"""Runs that a release stored open in every later one. Never write them anew: mend the code, or add a migration."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.stored import BUDGET, RUNS, STORED, actions_of

import covey
from covey.runs.files import FORMAT
from covey.runs.folder import RunFolder

EVERY_RUN = pytest.mark.parametrize("run", sorted(STORED.glob("*/*")), ids=lambda run: f"{run.parent.name}-{run.name}")


def test_each_family_has_a_run_in_the_present_format():
    assert {run.name for run in STORED.glob(f"format-{FORMAT}/*")} == set(RUNS), "Run tests/support/stored.py."


@EVERY_RUN
def test_a_stored_policy_acts_as_it_did(run):
    recorded = json.loads((run / "actions.json").read_text())
    assert len(np.unique(recorded)) > 1
    np.testing.assert_allclose(actions_of(run), recorded, atol=1e-4)
    assert covey.load(f"{run}@best").steps > 0


@EVERY_RUN
def test_a_stored_run_resumes_from_where_it_stopped(run, caplog):
    copy, reports = Path(shutil.copytree(run, "run")), []
    before = RunFolder(copy).read_metrics()
    resumed = covey.resume(copy, quiet=True, callbacks=[lambda report: reports.append(report.steps)])
    assert before[-1]["steps"] < reports[0] < BUDGET <= resumed.steps
    assert resumed.metrics[: len(before)] == before
    assert [message for message in caplog.messages if "paid alike" not in message] == []
