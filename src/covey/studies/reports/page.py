"""`report`: one HTML page for a run or a study, and its tables and figures as files."""

import base64
import contextlib
import os
import re
import string
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from covey.api.matches import Match
from covey.config.self_play import fixed_opponent
from covey.core.conversion import as_count
from covey.core.limits import MOST_EPISODES
from covey.errors import InputError, RunError, first_few, log
from covey.play.scores import UNIT
from covey.privacy.redaction import for_sharing
from covey.storage.config_files import toml_text
from covey.storage.files import write_file
from covey.storage.outputs import output_file, output_folder, remove_stale_outputs, write_output
from covey.storage.plots import save_figure
from covey.studies.design import folder_name
from covey.studies.final_scores import contest_of
from covey.studies.reports.figures import Size, curves, kinds_of_episodes, profiles
from covey.studies.reports.formats import Table
from covey.studies.reports.playing import require_unchanged, why_not_played
from covey.studies.reports.results import DEFAULT_EPISODES, Result, Results, read_results
from covey.studies.reports.statistics import FEWEST_SEEDS
from covey.studies.reports.tables import (
    baseline_table,
    final_table,
    improvement_table,
    limits_table,
    overall_table,
    runs_table,
    settings_table,
    tests_table,
)
from covey.user_code.callers_modules import keeping_imports

_Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_TABLE_FORMATS = {"csv": Table.as_csv, "md": Table.as_markdown, "tex": Table.as_latex}
_FIGURE_FORMATS = ("pdf", "svg")
_SMALLEST_FIGURE, _LARGEST_FIGURE = 1.5, 40
_LARGEST_REPLAY = 4 * 10**6
_DIFFERENCES = (
    "A difference in scores may be due to these. A value without a mark is the method's default, and a blank means "
    "that the method has no such setting. An adapted value is the default for this task and budget."
)
_COMPARISONS = {
    "Held-out scenarios": ("tests", tests_table, "The same policies on the options of --test-on."),
    "Against the baseline": ("baseline", baseline_table, "Both played the same episodes, and the interval is paired."),
    "Limits": ("limits", limits_table, "A limit is kept if the mean over episodes is at most its value."),
}
_INTERVALS = (
    "The interquartile mean (IQM) leaves out the best and the worst quarter of the runs. Its 95% interval is over "
    f"seeds, and needs {FEWEST_SEEDS} or more. A score is in bold only if the probability of improvement shows its "
    "method to be better than every other."
)


@dataclass(frozen=True)
class Report:
    """The result of `report`.

    Attributes:
        page: The path of the HTML page.
        files: The folder that holds the tables and figures as separate files.
        table: The table of final scores, as rows of strings. The first row is the header.
        warnings: The warnings that are shown at the top of the page.
        settings: For each task whose methods have unlike settings, a table of those, in the same form as `table`.
        comparisons: By their titles, any tables of held-out scenarios, of baselines and of limits.
    """

    page: Path
    files: Path
    table: list[list[str]]
    warnings: list[str]
    settings: dict[str, list[list[str]]]
    comparisons: dict[str, list[list[str]]]

    def __repr__(self) -> str:
        return f"<Report in {self.page}: {len(self.table) - 1:,} results, with {len(self.warnings)} warnings>"


@keeping_imports
def report(
    runs: _Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    metric: str | None = None,
    methods: Sequence[str] | Mapping[str, str] = (),
    plot: Sequence[str] = (),
    size: str | tuple[float, float] = (10, 3.4),
    episodes: int = DEFAULT_EPISODES,
    replays: int = 6,
) -> Report:
    """Write an HTML page that compares runs, with tables of scores, learning curves and replays.

    Args:
        runs: A run, a study, or a folder that contains runs or studies. It may also be a list of those.
        out: The page to write. By default, it is `report.html`, unless that is a file of your own. The tables and
            figures are also saved in a folder beside it, so that `report.html` comes with `report-files/`.
        metric: The score to compare: `"return"`, `"return/SIDE"`, or the name of a metric that the tasks report. Write
            `"min:NAME"` if lower is better, and `"max:NAME"` if higher is. Returns and wins need neither. The methods
            are not ranked by a metric whose direction is unknown. By default, it is the metric that all the runs were
            trained with, or else the return.
        methods: The labels of the methods to show, or a mapping from each label to a new name. By default, all.
        plot: More metrics to plot, by their names in `metrics.jsonl`, such as `"entropy"` or `"eval/length"`.
        size: The width and the height of each figure in inches, as a pair or as `"6x3"`.
        episodes: The number of fresh episodes on which to score a run that has no final score yet. If you raise it
            above the default, a run whose score comes from fewer episodes is also scored again.
        replays: The largest number of replays to put on the page.

    Returns:
        A `Report`, which holds the paths that were written and the table of final scores.
    """
    replays, episodes = as_count("replays", replays, low=0), as_count("episodes", episodes, high=MOST_EPISODES)
    inches, plot = _inches(size), [plot] if isinstance(plot, str) else plot
    chosen = (
        [f"{old}={new}" for old, new in methods.items()]
        if isinstance(methods, Mapping)
        else [methods]
        if isinstance(methods, str)
        else methods
    )
    with output_file(out, "report.html") as page:
        if page.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"A report is written as .html, not as {page.name!r}. Change --out.")
        folder = output_folder(page.with_name(f"{page.stem}-files"))
        results = read_results([runs] if isinstance(runs, str | os.PathLike) else runs, metric, episodes, chosen, plot)
        writer = _Writer(results, folder, plot, inches)
        write_file(page, writer.page(replays))
    remove_stale_outputs(folder, [f"*.{suffix}" for suffix in (*_TABLE_FORMATS, *_FIGURE_FORMATS)], writer.written)
    for warning in results.warnings:
        log.warning(warning)
    settings = {task: table.as_text() for task, table in writer.differences.items()}
    return Report(page, folder, writer.final.as_text(), results.warnings, settings, writer.comparisons)


def _inches(size: Any) -> Size:
    with contextlib.suppress(TypeError, ValueError):
        width, height = map(float, re.split("[x×]", size.lower()) if isinstance(size, str) else size)
        if _SMALLEST_FIGURE <= min(width, height) <= max(width, height) <= _LARGEST_FIGURE:
            return width, height
    raise InputError(f"size must be a width and a height from 1.5 to 40 inches, as in --size 6x3, not {size!r:.60}.")


class _Writer:
    """Builds the page, and writes each table and figure into `folder` on the way."""

    def __init__(self, results: Results, folder: Path, plotted: Sequence[str], size: Size) -> None:
        self._plotted, self._size, self.comparisons = plotted, size, dict[str, list[list[str]]]()
        self.results, self.folder, self.written = results, folder, list[Path]()
        self.final = final_table(results)
        self.differences = {task: table for task in results.tasks if (table := settings_table(results, task))}

    def page(self, replays: int) -> str:
        results, sections = self.results, {title: body for title, body in self._sections(replays) if body}
        cautions = "".join(f"<li>{escape(warning)}</li>" for warning in results.warnings)
        names = {"method": results.methods, "task": list(results.tasks)}
        sizes = {"run": len(results.runs), "method": len(results.methods), "task": len(results.tasks)}
        counts = {kind: f"{size} {kind}{'s' if size > 1 else ''}" for kind, size in sizes.items()}
        return string.Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
            title=escape(" on ".join(own[0] if len(own) == 1 else counts[kind] for kind, own in names.items())),
            summary=", ".join(counts.values()) + ".",
            contents=" ".join(f'<a href="#s{i}">{title}</a>' for i, title in enumerate(sections)),
            body=(f'<ul class="warnings">{cautions}</ul>' if cautions else "")
            + "".join(f'\n<h2 id="s{i}">{title}</h2>\n{body}' for i, (title, body) in enumerate(sections.items())),
        )

    def _sections(self, replays: int) -> Iterator[tuple[str, str]]:
        results = self.results
        contests = {run.task: contest for run in results.runs if (contest := contest_of(run.final))}
        about = "Each run's last policy, on episodes that its training never saw."
        about += f" A return is the {UNIT}." if results.metric.name == "return" else ""
        about += "".join(f" On {task}, it plays {own}." for task, own in contests.items() if not task.endswith(own))
        about += " Lower is better." if results.metric.sign < 0 else ""
        yield "Final scores", self._table("final", self.final, f"{about} {_INTERVALS}")
        for title, (name, make, about) in _COMPARISONS.items():
            if table := make(results):
                self.comparisons[title] = table.as_text()
                yield title, self._table(name, table, about)
        tables = "".join(
            f"<h3>{escape(task)}</h3>" + self._table(f"settings-{folder_name(task)}", table)
            for task, table in self.differences.items()
        )
        yield "Settings that differ", tables and f"<p>{_DIFFERENCES}</p>{tables}"
        about = "On each task, the worst run in this report scores 0 and the best 1."
        yield "Over all tasks", self._table("overall", overall_table(results), about)
        about = "The chance that a run of the method beats a run of the other, on one of the tasks that both ran. "
        about += f"Trust a difference only where the interval, which needs {FEWEST_SEEDS} seeds, leaves out 0.5."
        yield "Probability of improvement", self._table("improvement", improvement_table(results), about)
        figures = (f"<h3>{escape(task)}</h3>" + "".join(self._curves(task)) for task in results.groups)
        about = f"The IQM over seeds. With {FEWEST_SEEDS} or more it has its interval, and with fewer, each seed is "
        about += "a thin line. Training episodes explore."
        if any(run.task in contests and not run.config.get("self_play") for run in results.runs):
            about += " Sides that trained together play each other here, so compare methods by the final scores."
        yield "Curves", f"<p>{about}</p>" + "".join(figures)
        if figure := profiles(results, self._size):
            about = "<p>A method whose curve lies above another's is better at every level.</p>"
            yield "Performance profiles", about + self._figure("profiles", figure, "Performance profiles")
        yield "Replays", self._replays(replays)
        yield "All settings", "".join(self._settings())
        yield "Runs", f"<details><summary>Every run</summary>{self._table('runs', runs_table(results))}</details>"

    def _curves(self, task: str) -> Iterator[str]:
        if all(run.is_fixed for run in self.results.tasks[task]):
            return
        for place, name in enumerate([*kinds_of_episodes(self.results, task), *self._plotted]):
            file = f"curves-{folder_name(task)}" + (f"-{folder_name(name)}" if place else "")
            yield self._figure(file, curves(self.results, task, name, self._size), f"{task}: {name}")

    def _table(self, name: str, table: Table | None, about: str = "") -> str:
        if table is None:
            return ""
        for suffix, write in _TABLE_FORMATS.items():
            self.written.append(write_output(self.folder / f"{name}.{suffix}", write(table)))
        return (f"<p>{escape(about)}</p>" if about else "") + table.as_html()

    def _figure(self, name: str, figure: Figure, about: str) -> str:
        with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a browser finds a font for it
            paths = {suffix: save_figure(self.folder / f"{name}.{suffix}", figure) for suffix in _FIGURE_FORMATS}
        self.written.extend(paths.values())
        source = _data("image/svg+xml", paths["svg"].read_bytes())
        return f'<img class="figure" alt="{escape(about)}" src="{source}">'

    def _replays(self, most: int) -> str:
        """A replay of each method's median run, starting with the best method of each task."""
        results, chosen = self.results, list[tuple[int, Result]]()
        for task, group in results.groups.items():
            ranked = [group[method] for method in results.ranked(task)]
            ranked = [runs for runs in ranked if runs[0].is_finished and not runs[0].is_fixed]
            chosen += enumerate(sorted(runs, key=lambda run: run.score)[(len(runs) - 1) // 2] for runs in ranked)
        replays, failures = [], dict[str, list[str]]()
        for _, run in sorted(chosen, key=lambda pair: pair[0])[:most]:
            try:
                caption = escape(f"{run.method} on {run.task}, seed {run.seed}")
                image = f'<img alt="{caption}" src="{_data("image/gif", _replay(run))}">'
                replays.append(f"<figure>{image}<figcaption>{caption}</figcaption></figure>")
            except (InputError, RunError) as error:
                cause = for_sharing(why_not_played(error, run.config))
                failures.setdefault(cause, []).append(f"{run.method} on {run.task}")
        shown = f'<p>An episode of the seed with the middle score.</p><div class="replays">{"".join(replays)}</div>'
        causes = [escape(f"There is none for {first_few(names)}. {cause}") for cause, names in failures.items()]
        return (shown if replays else "") + "".join(f"<p>{cause}</p>" for cause in causes)

    def _settings(self) -> Iterator[str]:
        for task, group in self.results.groups.items():
            for method, (run, *_) in group.items():
                shown = for_sharing({key: x for key, x in run.config.items() if key not in ("seed", "sources")})
                title, text = escape(f"{method} on {task}"), escape(toml_text(shown))
                yield f"<details><summary>{title}</summary><pre>{text}</pre></details>"


def _replay(run: Result) -> bytes:
    require_unchanged(run.path, run.config)
    match = Match(run.path, None, {}, {}, None)
    if run.final.get("against"):
        against = fixed_opponent(run.config["environment"])  # and not the stored name, which could be any code's
        match = match.round_robin({"policy": run.path, "opponent": against})["policy", "opponent"]
    if len(replay := match.replay(run.seed)) > _LARGEST_REPLAY:
        raise InputError("It is too large for a page. Render it with `covey watch`.")
    return replay


def _data(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
