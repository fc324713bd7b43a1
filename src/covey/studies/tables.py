"""A report's tables, in four formats. In each, a user's names stay text."""

import csv
import html
import io
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from covey.studies.results import Results
from covey.studies.statistics import Estimate, bootstrap, probability_of_improvement

_MOST_FOR_ALL_PAIRS = 5
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*`"},  # each has a meaning after a line break, or in a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class Table(NamedTuple):
    """A cell is text, a number or an `Estimate`."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def as_csv(self) -> str:
        """An estimate takes three columns, in full precision."""
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        spans = [[name, "ci95_low", "ci95_high"] if isinstance(x, Estimate) else [name] for name, x in self._columns]
        writer.writerow(map(_for_spreadsheets, itertools.chain(*spans)))
        for row in self.rows:
            cells = itertools.chain(*(cell if isinstance(cell, Estimate) else [cell] for cell in row))
            writer.writerow(map(_for_spreadsheets, cells))
        return out.getvalue()

    def as_markdown(self) -> str:
        lines = self._lines(lambda text: re.sub(r"([\\`*_\[\]<>|&$~!])", r"\\\1", text))
        rule = ["---" if isinstance(cell, str) else "---:" for _, cell in self._columns]
        return "".join(f"| {' | '.join(line)} |\n" for line in [lines[0], rule, *lines[1:]])

    def as_latex(self) -> str:
        lines = self._lines(lambda text: "".join(_LATEX.get(mark, mark) for mark in text))
        rows = [" & ".join(line).replace("−", "$-$") + r" \\" for line in lines]
        alignment = "".join("l" if isinstance(cell, str) else "r" for _, cell in self._columns)
        parts = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", rows[0], r"\hline", *rows[1:], r"\hline"]
        return "\n".join([*parts, r"\end{tabular}", ""])

    def as_html(self) -> str:
        kinds = ["" if isinstance(cell, str) else ' class="number"' for _, cell in self._columns]
        rows = [
            "<tr>" + "".join(f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in zip(kinds, line, strict=True)) + "</tr>"
            for tag, line in zip(
                itertools.chain(["th"], itertools.repeat("td")), self._lines(html.escape), strict=False
            )
        ]
        return f'<div class="wide"><table><thead>{rows[0]}</thead><tbody>{"".join(rows[1:])}</tbody></table></div>'

    def as_text(self) -> list[list[str]]:
        return self._lines(str)

    @property
    def _columns(self) -> list[tuple[str, Any]]:
        return list(zip(self.header, self.rows[0], strict=True))

    def _lines(self, escape: Any) -> list[list[str]]:
        header = [name + " (95% interval)" * isinstance(cell, Estimate) for name, cell in self._columns]
        return [[escape(one_line(_shown(cell))) for cell in row] for row in [header, *self.rows]]


def one_line(text: str) -> str:
    return "".join(mark if mark.isprintable() else " " for mark in text)


def final_table(results: Results) -> Table:
    rows = []
    for task, group in results.groups.items():
        found = {method: bootstrap([results.scores(task, method)]) for method in group}
        for method in sorted(group, key=lambda method: -found[method].value):
            runs = group[method]
            seconds = sorted(run.rows[-1]["seconds"] for run in runs)[len(runs) // 2]
            rows.append([task, method, len(runs), max(run.config["steps"] for run in runs), seconds, found[method]])
    return Table(["task", "method", "seeds", "steps", "seconds", f"IQM of {results.metric}"], rows)


def overall_table(results: Results) -> Table | None:
    if len(results.groups) < 2 or len(results.normalised) < 2:
        return None
    rows: list[Any] = [[method, sum(map(len, tasks)), bootstrap(tasks)] for method, tasks in results.normalised.items()]
    return Table(["method", "runs", "IQM of normalised score"], sorted(rows, key=lambda row: -row[2].value))


def improvement_table(results: Results) -> Table | None:
    """Every pair, on the tasks that both ran; or with many methods, the one that wins most against each other."""
    chances = {}
    for pair in itertools.permutations(results.methods, 2):
        if tasks := [task for task, group in results.groups.items() if set(pair) <= group.keys()]:
            scores = ([results.scores(task, method) for task in tasks] for method in pair)
            chances[pair] = len(tasks), probability_of_improvement(*scores)
    ranked = sorted(results.methods, key=lambda m: -sum(p.value - 0.5 for (a, _), (_, p) in chances.items() if a == m))
    pairs = [p for p in itertools.combinations(ranked, 2) if len(ranked) <= _MOST_FOR_ALL_PAIRS or p[0] == ranked[0]]
    rows = [[*pair, *chances[pair]] for pair in pairs if pair in chances]
    return Table(["method", "against", "tasks", "probability of improvement"], rows) if rows else None


def runs_table(results: Results) -> Table:
    rows = [
        [run.task, run.method, run.seed, run.final["steps"], run.rows[-1]["seconds"], run.final["episodes"], value]
        for run, value in zip(results.runs, map(results.value, results.runs), strict=True)
    ]
    return Table(["task", "method", "seed", "steps", "seconds", "episodes", results.metric], rows)


def _shown(cell: Any) -> str:
    if isinstance(cell, Estimate):
        value, low, high = (_shown(float(x)) for x in cell)
        if not 0 < (width := cell.high - cell.low) < math.inf:
            return value if math.isnan(width) else f"{value} ({low} to {high})"
        places = max(1 - math.floor(math.log10(width)), 0)  # two figures of the width
        return "{} ({} to {})".format(*(f"{x:,.{min(places, 6)}f}".replace("-", "−") for x in cell))
    if isinstance(cell, float):
        return (f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}").replace("-", "−")
    return cell if isinstance(cell, str) else f"{cell:,}"


def _for_spreadsheets(cell: Any) -> Any:
    """They run a cell that starts like a formula."""
    if isinstance(cell, str):
        return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + one_line(cell)
    return "" if math.isnan(cell) else cell
