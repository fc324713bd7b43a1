"""Reading `--train-on`, `--test-on` and `--curriculum`, whose entries are NAME=A,B,C or NAME=LOW..HIGH."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from covey.core.conversion import literal
from covey.core.scenarios import Scenarios
from covey.core.settings import plain_key
from covey.errors import InputError
from covey.privacy.redaction import without_secrets

SCENARIO_SETTINGS = ("train_on", "test_on", "curriculum")
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_ITEM = re.compile(r""""[^"]*"|'[^']*'|[\[({]|[\])}]|,""")
_STAGES, _DRAWS, _MOST_COMBINATIONS = 8, 256, 256
_MOST_LISTED = 16  # whole numbers in a range that is treated as a list


class Values(NamedTuple):
    """What one option may be."""

    values: tuple[Any, ...]  # the choices, or the two ends of a range
    is_range: bool
    texts: tuple[str, ...]  # as they were written: each choice, or the whole range

    def like(self, default: Any) -> "Values":
        """Whole numbers stand for fractions if the option's default is one. A short range of others becomes a list."""
        values = tuple(float(x) if type(x) is int and isinstance(default, float) else x for x in self.values)
        if not self.is_range:
            return self._replace(values=values)
        start, end = values if all(type(x) is int for x in values) else map(float, values)
        if type(start) is int and type(end) is int and abs(end - start) < _MOST_LISTED:
            step = 1 if end >= start else -1
            return self._replace(values=tuple(range(start, end + step, step)), is_range=False)
        return self._replace(values=(start, end))

    def at(self, share: float) -> Any:
        """The value that lies this share of the way from the first to the last."""
        if not self.is_range:
            return self.values[round(share * (len(self.values) - 1))]
        value = (1 - share) * self.values[0] + share * self.values[1]
        return round(value) if type(self.values[0]) is int else value


def read_values(flag: str, entries: Iterable[str]) -> dict[str, Values]:
    found: dict[str, Values] = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.partition("="))
        name, texts = name.removeprefix("env.").replace("-", "_"), _split(text)
        if without_secrets(text, name) != text:
            raise InputError(f"--{flag} is stored with the run, so it cannot hold a secret. Give that as --env.{name}.")
        is_range = bool(re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", text))
        has_broken_range = any(re.fullmatch(r"[-+\d.eE]*\d\.\.[-+\d.eE]*|\.\.[-+\d.eE]*\d", each) for each in texts)
        if not name.isidentifier() or not all(texts) or (has_broken_range and not is_range):
            raise InputError(
                f"Cannot read --{flag} {entry}. Give an option of the environment with a list or one range, as in "
                "city=am,pm or slope=0.0..1.0, with no spaces."
            )
        if plain_key(name) in map(plain_key, found):
            raise InputError(f"--{flag} names {name} twice. Give all its values at once, as in {name}=A,B.")
        values = tuple(literal(flag, each) for each in (text.split("..") if is_range else texts))
        found[name] = Values(values, is_range, (text,) if is_range else texts)
    return found


def values_by_flag(settings: Mapping[str, Any]) -> dict[str, dict[str, list[Any]]]:
    """The values that these settings name, to check them as other options of the environment are checked."""
    by_flag = {name: read_values(name.replace("_", "-"), settings.get(name, ())) for name in SCENARIO_SETTINGS}
    return {flag: {name: list(own.values) for name, own in found.items()} for flag, found in by_flag.items() if found}


def without_options(entries: Iterable[str], names: Iterable[str]) -> tuple[str, ...]:
    dropped = set(map(plain_key, names))
    return tuple(entry for entry in entries if not dropped & set(map(plain_key, read_values("train-on", [entry]))))


def held_out(test_on: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """By its label, the entries of each combination of the listed values. A range stays one entry."""
    lists = [[f"{name}={text}" for text in own.texts] for name, own in read_values("test-on", test_on).items()]
    _require_few("test-on", math.prod(map(len, lists)))
    return {" ".join(entries): entries for entries in itertools.product(*lists) if entries}


def make_scenarios(drawn: Mapping[str, Values], staged: Mapping[str, Values]) -> Scenarios:
    """Every combination of the lists comes equally often, and the first few draws of a range are spread over it."""
    lists = {name: own.values for name, own in drawn.items() if not own.is_range}
    ranges = {name: own for name, own in drawn.items() if own.is_range}
    _require_few("train-on", math.prod(map(len, lists.values())))
    options = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
    combinations = len(options)
    if ranges:
        from scipy.stats import qmc

        points = (
            qmc.Halton(len(ranges), scramble=False).fast_forward(1).random(math.ceil(_DRAWS / len(options))).tolist()
        )
        draws = [{name: own.at(x) for (name, own), x in zip(ranges.items(), point, strict=True)} for point in points]
        options = [listed | draw for draw in draws for listed in options]
    count = max((_STAGES if own.is_range else len(own.values) for own in staged.values()), default=1)
    stages = [{name: own.at(stage / max(count - 1, 1)) for name, own in staged.items()} for stage in range(count)]
    return Scenarios(tuple(each | stage for stage in stages for each in options), count, combinations)


def _require_few(flag: str, count: int) -> None:
    if count > _MOST_COMBINATIONS:
        raise InputError(
            f"--{flag} has {count:,} combinations, and at most {_MOST_COMBINATIONS} are taken. Use ranges."
        )


def _split(text: str) -> tuple[str, ...]:
    """At the commas that lie outside brackets and quotes."""
    cuts, depth = [-1], 0
    for mark in _ITEM.finditer(text):
        depth += (mark[0] in "[({") - (mark[0] in "])}")
        cuts += [mark.start()] if mark[0] == "," and not depth else []
    return tuple(text[start + 1 : end].strip() for start, end in itertools.pairwise([*cuts, len(text)]))
