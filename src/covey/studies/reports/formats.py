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
    """An `Estimate` with the score of each seed. The scores are shown in place of the interval, if there is none."""

    value: float
    low: float
    high: float
    seeds: list[float]


class Table(NamedTuple):
    """A cell is text, a number, an `Estimate` or an `OverSeeds`."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    best: frozenset[int] = frozenset()  # the rows whose last cell is set in bold

    def as_csv(self) -> str:
        """An estimate takes three columns, in full precision, and its seeds take one more."""
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        extra = ["ci95_low", "ci95_high", "by_seed"]
        spans = [[name, *extra[: len(_fields(cell)) - 1]] for name, cell in self._columns]
        for row in [spans, *(map(_fields, row) for row in self.rows)]:
            writer.writerow(map(_for_spreadsheets, itertools.chain(*row)))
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
        header, *lines = self._lines(html.escape, "<b>{}</b>")

        def row(tag: str, cells: Sequence[str]) -> str:
            return f"<tr>{''.join(f'<{tag}{kind}>{x}</{tag}>' for kind, x in zip(kinds, cells, strict=True))}</tr>"

        body = "".join(row("td", line) for line in lines)
        return f'<div class="wide"><table><thead>{row("th", header)}</thead><tbody>{body}</tbody></table></div>'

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
    measured = [_fields(cell) for cell in column if isinstance(cell, float | tuple)]
    intervals = [cell[1:3] for cell in measured if _has_interval(cell)]
    values = [abs(value) for value, *_ in measured if 0 < abs(value) < math.inf]
    if not (values := values or [abs(high) for _, high in intervals if 0 < abs(high) < math.inf]):
        return 0
    widths = [high - low for low, high in intervals if high > low]
    needed = 1 - _magnitude(min(widths)) if widths else 3 - _magnitude(min(values))
    most = _MOST_FIGURES if widths else _MOST_FIGURES - 1
    return max(min(needed, most - 1 - _magnitude(max(values))), 0)


def _fields(cell: Any) -> tuple[Any, ...]:
    return cell if isinstance(cell, tuple) else (cell,)


def _has_interval(cell: Any) -> bool:
    return isinstance(cell, tuple) and len(cell) > 1 and not math.isnan(cell[2] - cell[1])


def _magnitude(number: float) -> int:
    return math.floor(math.log10(number))


def _shown(cell: Any, places: int) -> str:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else f"{cell:z,.{places}f}".replace("-", "−")
    if not isinstance(cell, tuple):
        return cell if isinstance(cell, str) else f"{cell:,}"
    scores = cell.seeds if isinstance(cell, OverSeeds) else ()
    value, low, high, *seeds = (_shown(float(number), places) for number in (*cell[:3], *scores))
    if _has_interval(cell):
        return f"{value} ({low} to {high})"
    if len(seeds) < 2:
        return value
    return f"{value} (every seed)" if len(set(scores)) == 1 else f"{value} (seeds: {'; '.join(seeds)})"


def _for_spreadsheets(cell: Any) -> Any:
    """Escape a cell that starts like a formula, which a spreadsheet would run."""
    if isinstance(cell, str):
        return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + one_line(cell)
    return json.dumps(cell) if isinstance(cell, list) else "" if math.isnan(cell) else cell
