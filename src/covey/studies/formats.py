"""A table as text, CSV, Markdown, LaTeX or HTML. In each, a user's names stay text."""

import csv
import html
import io
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from covey.studies.statistics import Estimate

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
