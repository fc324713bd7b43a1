import errno
import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import sync_playwright
from support.reports import copy, rows, tiny_run
from support.runs import covey_command

import covey
from covey.storage.files import load_arrays, save_arrays
from covey.storage.folder import RunFolder
from covey.storage.plots import Panel, draw_curve
from covey.studies.reports.figures import curves, profiles
from covey.studies.reports.results import read_results

NASTY = '=_<img src=x onerror="document.title=1"> & 50% of $x_1$ | \\input{a}'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny_run(tmp_path_factory)


def fifty(run):
    cells, random = {}, np.random.default_rng(0)
    for i, method in enumerate(["ippo", "mappo", "qmix lr=0.001", "vdn", NASTY]):
        for task in ("spread", NASTY):
            for seed in range(5):
                name = f"{len(task)}/{i}/seed-{seed}"
                copy(run, f"study/{name}", 10 + i + random.normal(), seed)
                cells[name] = {"task": task, "method": method, "seed": seed}
    Path("study/study.json").write_text(json.dumps({"format": 1, "cells": cells}))
    return "study"


def test_a_run_is_scored_on_fresh_episodes_and_one_seed_is_too_few(run, undrawn, capfd, caplog):
    status, out, _ = covey_command(capfd, "report", run, "--episodes", "7", "--replays", "0")
    assert (status, "ippo" in out, "Too few seeds" in caplog.text) == (0, True, True)
    (row,) = rows("final")
    assert float(row["IQM of return"]) == covey.evaluate(run, episodes=7).mean_return
    assert row["ci95_low"] == ""


def test_loose_runs_are_grouped_by_their_settings_and_faults_are_warned_of(run, undrawn):
    for seed, score in enumerate([1, 2, 6, 7, 100]):
        copy(run, f"runs/a{seed}", score, seed)
    copy(run, "runs/b", 3, algo={"lr": 0.5})
    copy(run, "runs/c", 4, algo={"lr": 0.5})
    copy(run, "runs/short", 0, steps=1000)
    copy(run, "runs/unfinished", 0, steps=9000)
    found = covey.report("runs", replays=0)
    assert [(row["method"], row["seeds"], row["IQM of return"]) for row in rows("final")] == [
        ("ippo steps=3000 lr=0.004", "5", "5.0"),
        ("ippo steps=3000 lr=0.5", "2", "3.5"),
        ("ippo steps=1000 lr=0.004", "1", "0.0"),
    ]
    assert rows("improvement")[0]["probability of improvement"] == "0.6"
    assert [" ".join(warning.split()[:2]) for warning in found.warnings] == [
        "Left out,",
        "Too few",
        "Unequal budgets",
        "A seed",
    ]
    for arguments, message in [
        (["nowhere"], "There is no run"),
        (["runs", "report.pdf"], "written as .html"),
    ]:
        with pytest.raises(covey.InputError, match=message):
            covey.report(*arguments)
    with pytest.raises(covey.InputError, match="Unknown metric 'wins'"):
        covey.report("runs", metric="wins")


def test_a_report_shows_the_settings_in_which_its_methods_differ(run, undrawn, capfd):
    sources = RunFolder(run).read_config()["sources"]
    given = sources | {"algo.gamma": "0.5 (argument)", "algo.dual_clip": "3.0 (config)"}
    copy(run, "runs/a", 1)
    algo = {"gamma": 0.5, "clip": 0.1, "dual_clip": 3.0, "own_default": 1}
    copy(run, "runs/b", 2, algorithm="mine", origins={"all": "mine.py:Mine"}, algo=algo, sources=given)
    out = covey_command(capfd, "report", "runs", "--replays=0")[1]
    assert [list(row.values()) for row in rows("settings-spread")] == [
        ["gamma", "0.5 (given)", "0.95 (adapted)"],
        ["clip", "0.1", "0.2"],
        ["dual_clip", "3.0 (given)", "–"],
        ["own_default", "1", "–"],
    ]
    assert "on spread: setting mine ippo gamma 0.5 (given) 0.95 (adapted)" in " ".join(out.split())
    assert "<td>0.95 (adapted)</td>" in Path("report.html").read_text()


def test_names_stay_text_in_every_format_and_the_pages_work_in_a_browser(run):
    warnings = covey.report(fifty(run), replays=1).warnings
    assert [text for text in warnings if "ablation changes nothing" not in text] == []  # all are copies of one run
    assert rows("overall")[0]["method"] == f"'{NASTY}"
    files = Path("report-files")
    assert r"\& 50\% of \$x\_1\$ \textbar{} \textbackslash{}input\{a\}" in (files / "final.tex").read_text()
    assert r'=\_\<img src=x onerror="document.title=1"\> \& 50% of \$x\_1\$ \|' in (files / "final.md").read_text()
    assert "50% of $x_1$" in (files / "profiles.svg").read_text()
    assert (files / "curves-spread.pdf").read_bytes().startswith(b"%PDF")
    covey.report(run, "one.html", episodes=7)
    shutil.rmtree(files)

    if not (browser := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(viewport={"width": 420, "height": 900})
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        for name, title, pictures in [("one.html", "ippo on spread", 3), ("report.html", "5 methods on 2 tasks", 6)]:
            page.goto(Path(name).resolve().as_uri())
            assert page.title() == title
            assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * pictures
            assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert NASTY in page.locator("td").all_inner_texts()
        page.get_by_text("vdn on spread", exact=True).click()
        assert "rollout_steps" in page.locator("details[open] pre").inner_text()
        assert ([url for url in requests if not url.startswith(("data:", "file:"))], complaints) == ([], [])


def test_a_run_whose_last_row_of_metrics_was_cut_is_reported(run, undrawn):
    metrics = shutil.copytree(run, Path("run")) / "metrics.jsonl"
    metrics.write_bytes(metrics.read_bytes()[:-20])
    assert covey.report("run", episodes=7, replays=0).table[1][:3] == ["spread", "ippo", "1"]


def test_a_run_of_an_unknown_algorithm_is_named_and_its_task_is_not_blamed(run, undrawn):
    copy(run, "runs/known", 1)
    folder = RunFolder(shutil.copytree(run, Path("runs/strange"), ignore=shutil.ignore_patterns("final.json")))
    folder.write_config(folder.read_config() | {"algorithm": "unheard-of", "origins": {"all": "mine.py:Mine"}})
    arrays, about = load_arrays(folder.policy_path())
    about["teams"][0] |= {"algorithm": "unheard-of", "origin": "mine.py:Mine"}
    save_arrays(folder.policy_path(), arrays, about)
    found = covey.report("runs")
    assert found.warnings[0].startswith("The policy of strange cannot be loaded here")
    page = found.page.read_text()
    assert ("ippo on spread, seed 0" in page, "There is none for unheard-of on spread" in page) == (True, True)


def final_cells():
    lines = Path("report-files/final.tex").read_text().splitlines()
    return [line.split(" & ")[-1] for line in lines if "ippo" in line]


def test_a_column_has_one_precision_and_a_clear_leader_is_bold(run, undrawn):
    for method, (middle, spread) in enumerate([(-20.1, 0.3), (-41, 9), (-21.63, 0.05)]):
        for seed in range(5):
            copy(run, f"runs/{method}-{seed}", middle + spread * (seed - 2), seed, algo={"lr": 1 + method})
    covey.report("runs", replays=0)
    cells = final_cells()
    assert [cell.partition(" ")[0] for cell in cells] == [r"\textbf{$-$20.10}", "$-$21.63", "$-$41.00"]
    assert {len(decimals) for cell in cells for decimals in re.findall(r"\.(\d+)", cell)} == {2}
    for seed in range(5):
        copy(run, f"runs/close-{seed}", -20.2 + 0.3 * (seed - 2), seed, algo={"lr": 4})
    covey.report("runs", replays=0)
    assert "textbf" not in "".join(final_cells())


def test_below_five_seeds_the_tables_show_the_seeds_and_claim_nothing(run, undrawn):
    for method, scores in enumerate([(0.98, 0.2), (0.1, 0.11, 0.12, 0.13)]):
        for seed, score in enumerate(scores):
            copy(run, f"runs/{method}-{seed}", score, seed, algo={"lr": 1 + method})
    found = covey.report("runs", replays=0)
    assert [row[-1] for row in found.table[:2]] == ["IQM of return", "0.5900 (seeds: 0.9800; 0.2000)"]
    assert [(row["ci95_low"], row["ci95_high"]) for row in rows("final") + rows("improvement")] == [("", "")] * 3
    assert json.loads(rows("final")[0]["by_seed"]) == [0.98, 0.2]
    assert ("<b>" in found.page.read_text(), "textbf" in "".join(final_cells())) == (False, False)


def test_five_copies_of_one_seed_are_one_seed(run, undrawn):
    for number in range(5):
        copy(run, f"runs/{number}", number)
    assert covey.report("runs", replays=0).table[1][-1] == "2.000"


def test_a_win_rate_has_an_interval_that_allows_for_seeds_that_fail(run, undrawn):
    for seed in range(5):
        copy(run, f"runs/{seed}", 0, seed, metrics={"wins": 1 - seed / 100})
    covey.report("runs", metric="wins", replays=0)
    assert 0.4 < float(rows("final")[0]["ci95_low"]) < 0.5 < float(rows("final")[0]["ci95_high"]) <= 1


@pytest.mark.parametrize(("metric", "best"), [("min:waiting", "lr=2"), ("max:waiting", "lr=1"), ("waiting", None)])
def test_a_metric_ranks_only_in_a_known_direction(run, undrawn, metric, best):
    for lr, waiting in ((1, 50), (2, 10)):
        for seed in range(5):
            copy(run, f"runs/{lr}-{seed}", 0, seed, metrics={"waiting": waiting + seed}, algo={"lr": lr})
    found = covey.report("runs", metric=metric, replays=0)
    bold = [line for line in Path("report-files/final.md").read_text().splitlines() if "**" in line]
    if best:
        assert (len(bold), best in bold[0], best in found.table[1][1]) == (1, True, True)
        (row,) = rows("improvement")
        assert (row["method"], row["probability of improvement"]) == (f"ippo {best}", "1.0")
    else:
        assert (bold, list(Path("report-files").glob("[ip]*"))) == ([], [])
        assert "--metric min:waiting" in found.warnings[0]


def test_a_page_holds_no_secret_and_no_local_path(run, undrawn):
    folder = str(Path("private/data").resolve())
    copy(run, "runs/a", 1, env={"api_key": "hunter2hunter2", "data": f"{folder}/day.csv"}, init=f"{folder}/start")
    page = covey.report("runs", replays=0).page.read_text()
    assert ("day.csv" in page, "hunter2" in page, str(Path.cwd()) in page) == (True, False, False)


def test_many_runs_take_little_memory(run):
    """An array of resamples × runs × thresholds would take 3 MB for each run."""
    for seed in range(60):
        copy(run, f"runs/{seed}", seed, seed, algo={"lr": 1 + seed % 2})
    results = read_results(["runs"], "return", 1)
    tracemalloc.start()
    curves(results, "spread", "training", (10, 3)), profiles(results, (10, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_with_few_seeds_the_curves_show_the_seeds_on_their_own_scale(run):
    for seed, score in enumerate([-10, -30]):
        copy(run, f"runs/{seed}", score, seed)
    axes = curves(read_results(["runs"], "return", 1), "spread", "training", (10, 3)).axes[0]
    assert len(axes.lines) == 3
    assert -32 < axes.get_ylim()[0] < axes.get_ylim()[1] < 2


def test_a_report_removes_only_the_stale_files_that_it_wrote(run, undrawn):
    copy(run, "runs/a", 1)
    copy(run, "runs/b", 2, algo={"lr": 0.5})
    Path("report-files").mkdir()
    Path("report-files/overall.csv").write_text("mine")
    covey.report("runs", replays=0)
    Path("report-files/improvement.tex").write_text("edited")
    covey.report("runs/a", replays=0)
    assert [path.name for path in Path("report-files").glob("improvement.*")] == ["improvement.tex"]
    assert Path("report-files/overall.csv").read_text() == "mine"


def test_a_report_replaces_its_own_files_and_keeps_the_users(run, undrawn):
    copy(run, "runs/a", 1)
    Path("report.html").write_text("mine")
    with pytest.raises(covey.InputError, match="--out report.html"):
        covey.report("runs", replays=0)
    assert Path("report.html").read_text() == "mine"
    covey.report("runs", "report.html", replays=0)
    Path("report-files/final.tex").write_text("edited")
    copy(run, "runs/b", 2, seed=1)
    covey.report("runs", replays=0)
    assert (Path("report-files/final.tex").read_text(), rows("final")[0]["seeds"]) == ("edited", "2")
    assert [path.name for path in Path("report-files").glob("*.new.*")] == ["final.new.tex"]


def test_a_report_that_cannot_be_written_says_so_plainly(run, capfd, monkeypatch):
    copy(run, "runs/a", 1)
    Path("report-files").write_text("mine")
    status, _, err = covey_command(capfd, "report", "runs")
    assert (status, "report-files is a file" in err) == (2, True)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    status, _, err = covey_command(capfd, "report", "runs", "--out=other.html")
    assert (status, "Cannot write other-files" in err) == (1, True)


def test_watch_export_and_the_curve_keep_the_users_files(run, capfd, monkeypatch):
    monkeypatch.setattr("covey.api.exporting.to_onnx", lambda signature: onnx.ModelProto())  # its own tests convert it
    for command, name in (("watch", "replay.gif"), ("export", "policy.onnx")):
        Path(name).write_text("mine")
        status, _, err = covey_command(capfd, command, run)
        assert (status, f"--out {name}" in err, Path(name).read_text()) == (2, True, "mine")
    Path("policy.onnx.json").write_text("mine")
    status, out, _ = covey_command(capfd, "export", run, "--out=policy.onnx")
    assert (status, "policy.onnx.new.json" in out, Path("policy.onnx.json").read_text()) == (0, True, "mine")
    Path("replay.gif").unlink()
    assert [covey_command(capfd, "watch", run, f"--seed={seed}")[0] for seed in (0, 1)] == [0, 0]
    Path("curve.png").write_text("mine")
    assert draw_curve(Path("curve.png"), [], "title", [Panel("return", {}, {"baseline": 0})]) == Path("curve.new.png")


def test_results_print_as_short_summaries(run, undrawn):
    evaluation = covey.evaluate(run, episodes=7)
    assert str(evaluation).startswith(f"<Evaluation of 7 greedy episodes: return {evaluation.mean_return:.4g} (")
    arena = covey.arena(["random", "rusher"], "battle", episodes=1, env_options={"map_size": 12, "max_cycles": 5})
    study = covey.Study(Path("study"), (run,) * 1000, {})
    tuning = covey.Tuning(Path("search"), Path("best.toml"), {"lr": 0.1}, {"tuned": (1.0,) * 1000}, {})
    for result in (evaluation, evaluation.lengths, arena, study, tuning, covey.report(run, episodes=7, replays=0)):
        assert len(repr(result)) < 200
