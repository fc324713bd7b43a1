"""A table as text, CSV, Markdown, LaTeX or HTML. In each, a user's names stay text."""

import csv
import html
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from covey.studies.reports.statistics import Estimate

_MOST_FIGURES = 5  # of the largest number in a column with intervals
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


class OverSeeds(NamedTuple):
    """An estimate with the score of each seed. The scores are shown in place of the interval, if there is none."""

    estimate: Estimate
    seeds: Sequence[float]


class Table(NamedTuple):
    """A cell is text, a number, an `Estimate` or an `OverSeeds`."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    best: frozenset[int] = frozenset()  # the rows whose last cell is set in bold

    def as_csv(self) -> str:
        """An estimate takes three columns, in full precision, and its seeds take one more."""
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        extra = {Estimate: ["ci95_low", "ci95_high"], OverSeeds: ["ci95_low", "ci95_high", "by_seed"]}
        spans = [[name, *extra.get(type(cell), [])] for name, cell in self._columns]
        writer.writerow(map(_for_spreadsheets, itertools.chain(*spans)))
        writer.writerows(itertools.chain(*map(_csv_fields, row)) for row in self.rows)
        return out.getvalue()

    def as_markdown(self) -> str:
        lines = self._lines(lambda text: re.sub(r"([\\`*_\[\]<>|&$~!])", r"\\\1", text), "**{}**")
        rule = ["---" if isinstance(cell, str) else "---:" for _, cell in self._columns]
        return "".join(f"| {' | '.join(line)} |\n" for line in [lines[0], rule, *lines[1:]])

    def as_latex(self) -> str:
        lines = self._lines(lambda text: "".join(_LATEX.get(mark, mark) for mark in text), r"\textbf{{{}}}")
        rows = [" & ".join(line).replace("−", "$-$") + r" \\" for line in lines]
        alignment = "".join("l" if isinstance(cell, str) else "r" for _, cell in self._columns)
        parts = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", rows[0], r"\hline", *rows[1:], r"\hline"]
        return "\n".join([*parts, r"\end{tabular}", ""])

    def as_html(self) -> str:
        kinds = ["" if isinstance(cell, str) else ' class="number"' for _, cell in self._columns]
        rows = [
            "<tr>" + "".join(f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in zip(kinds, line, strict=True)) + "</tr>"
            for tag, line in zip(
                itertools.chain(["th"], itertools.repeat("td")), self._lines(html.escape, "<b>{}</b>"), strict=False
            )
        ]
        return f'<div class="wide"><table><thead>{rows[0]}</thead><tbody>{"".join(rows[1:])}</tbody></table></div>'

    def as_text(self) -> list[list[str]]:
        return self._lines(str, "{}")

    @property
    def _columns(self) -> list[tuple[str, Any]]:
        return list(zip(self.header, self.rows[0], strict=True))

    def _lines(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        columns = list(zip(*self.rows, strict=True))
        header = [
            name + (" (95% interval)" if any(map(_has_interval, column)) else "")
            for name, column in zip(self.header, columns, strict=True)
        ]
        places = list(map(_decimal_places, columns))
        shown = [header, *(list(map(_shown, row, places)) for row in self.rows)]
        lines = [[escape(one_line(cell)) for cell in row] for row in shown]
        for number in self.best:
            value, space, interval = lines[number + 1][-1].partition(" ")
            lines[number + 1][-1] = bold.format(value) + space + interval
        return lines


def one_line(text: str) -> str:
    return "".join(mark if mark.isprintable() else " " for mark in text)


def _decimal_places(column: Sequence[Any]) -> int:
    """One precision for a column: two figures of its narrowest interval, or else four of its smallest number.

    Beyond that, a number that is tiny beside the largest does not get more places.
    """
    estimates = [found for cell in column if (found := _estimate(cell))]
    if not (values := [abs(value) for value, _, _ in estimates if 0 < abs(value) < math.inf]):
        values = [abs(high) for _, _, high in estimates if 0 < abs(high) < math.inf]
    if not values:
        return 0
    widths = [high - low for _, low, high in estimates if high > low]
    needed = 1 - _magnitude(min(widths)) if widths else 3 - _magnitude(min(values))
    most = _MOST_FIGURES if widths else _MOST_FIGURES - 1
    return max(min(needed, most - 1 - _magnitude(max(values))), 0)


def _estimate(cell: Any) -> Estimate | None:
    """What was measured in a cell, or None for text or a count."""
    if isinstance(cell, float):
        return Estimate.without_interval(cell)
    return cell.estimate if isinstance(cell, OverSeeds) else cell if isinstance(cell, Estimate) else None


def _has_interval(cell: Any) -> bool:
    return (found := _estimate(cell)) is not None and not math.isnan(found.high - found.low)


def _magnitude(number: float) -> int:
    return math.floor(math.log10(number))


def _shown(cell: Any, places: int) -> str:
    if isinstance(cell, OverSeeds):
        if _has_interval(cell) or len(cell.seeds) == 1:
            return _shown(cell.estimate, places)
        seeds = [_shown(float(score), places) for score in cell.seeds]
        listed = "every seed" if len(set(cell.seeds)) == 1 else f"seeds: {'; '.join(seeds)}"
        return f"{_shown(cell.estimate, places)} ({listed})"
    if isinstance(cell, Estimate):
        value, low, high = (_shown(float(x), places) for x in cell)
        return f"{value} ({low} to {high})" if _has_interval(cell) else value
    if isinstance(cell, float):
        return "" if math.isnan(cell) else f"{cell:z,.{places}f}".replace("-", "−")
    return cell if isinstance(cell, str) else f"{cell:,}"


def _csv_fields(cell: Any) -> list[Any]:
    if isinstance(cell, OverSeeds):
        return [*_csv_fields(cell.estimate), json.dumps(list(map(float, cell.seeds)))]
    return list(map(_for_spreadsheets, cell if isinstance(cell, Estimate) else [cell]))


def _for_spreadsheets(cell: Any) -> Any:
    """Escape a cell that starts like a formula, which a spreadsheet would run."""
    if isinstance(cell, str):
        return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + one_line(cell)
    return "" if math.isnan(cell) else cell
