"""`--help`. It imports an algorithm, and opens an environment, only when the command line names one."""

import importlib.metadata
import inspect
import shutil
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

from covey.cli.arguments import Arguments, Result
from covey.cli.catalogue import COMMANDS
from covey.core.conversion import NameOrClass, Option, StepCount
from covey.errors import InputError, RunError
from covey.registry import ALGORITHMS, SCRIPTS, TASKS, algorithm_class, normalised_name, task_class
from covey.training.settings import RunSettings
from covey.user_code.loading import names_code

_WORDS = {
    "ALGO": f"{' '.join(ALGORITHMS)}; file.py:Class; or one for each team, as in adversary=mappo,agent=random, "
    f"where a team may also be a saved run, or a script: {' '.join(SCRIPTS)}.",
    "ENV": f"{' '.join(TASKS)}; or file.py:factory, package.module:factory, a PettingZoo-style module, pettingzoo:ID, "
    "gymnasium:ID, jaxmarl:ID, jumanji:ID, pgx:ID, openspiel:NAME or vmas:SCENARIO.",
    "DIR": "A run, a study, a search, or a folder that holds some.",
    "FILE": "A TOML file with algos, envs, seeds, out, a [grid], and whatever a config takes. Flags override it.",
    "RUN": "A run folder. To play its policies: also RUN@best, RUN@STEP, random, a script, or one for each team, as in "
    "adversary=RUN,agent=RUN.",
}
_GROUPS = {
    "grid": (
        "--grid.NAME VALUE...",
        "Try each value, as in --grid.algo.lr 1e-3 3e-3, --grid.env.N 3 4 or --grid.steps.",
    ),
    "search": ("--search.NAME LOW..HIGH|VALUE...", "Search these of the algorithm's settings, not its family's own."),
}
_COLUMN = 34
_DEPENDS_ON_THE_RUN = "In brackets are general defaults. A run adapts some of them to its environment and budget."


def version(arguments: Arguments) -> Result:
    return Result(f"covey {importlib.metadata.version('covey')}")


def show(arguments: Arguments) -> Result:
    if not arguments.command:
        lines = ["Covey: fast multi-agent reinforcement learning.", "", "usage: covey COMMAND ...", ""]
        lines += [f"  {name:8}{command.summary}" for name, command in COMMANDS.items()]
        return Result("\n".join([*lines, "", "Try: covey train mappo spread", "More: covey COMMAND --help"]))
    command = COMMANDS[arguments.command]
    named = dict(zip(command.words, arguments.words, strict=False))
    env = named.get("ENV", "")
    names = [entry.rpartition("=")[2] for entry in named["ALGO"].split(",")] if "ALGO" in named else []
    algorithms = [
        algorithm_class(name)
        for name in dict.fromkeys(names)
        if len(names) == 1 or normalised_name(name) in ALGORITHMS or names_code(name)
    ]
    run, used, caveat = _planned(arguments, named["ALGO"], env) if env and names else ({}, {}, _DEPENDS_ON_THE_RUN)
    groups = "".join(f" [--{group}.NAME VALUE ...]" for group in command.groups)
    lines = [" ".join(["usage: covey", arguments.command, *command.words, "[flags]"]) + groups, "", command.summary, ""]
    lines += [_row(word, _WORDS[word.strip(".[]")]) for word in command.words]
    lines += ["", "Flags:", *_rows("", command.flags, run)]
    lines += [_row(*_GROUPS[group]) for group in command.groups if group in _GROUPS]
    lines.append(_row("--debug", "Show the traceback of an error."))
    for algorithm in algorithms:
        teams = {team: values for team, (name, values) in used.items() if name == algorithm.name} or {"all": {}}
        for team, values in teams.items():
            heading = algorithm.name + ("" if len(used) < 2 else f", for team {team}")
            lines += [
                "",
                f"{heading}: {summary(algorithm)}",
                *_rows("algo.", list(algorithm.options().values()), values),
            ]
    lines += ["", caveat] if algorithms else []
    if env:
        lines += ["", *_env_help(env)]
    elif "ENV" in command.words:
        lines += ["", f"Name {' and '.join(command.words)} before --help to see their own options."]
    return Result("\n".join(lines))


def _planned(arguments: Arguments, algo: str, env: str) -> tuple[dict[str, Any], dict[str, tuple[str, Any]], str]:
    """The settings of the run that these arguments would start, and by team, its algorithm's name and settings."""
    from covey.config.layers import SettingsLayer
    from covey.config.plan import make_plan
    from covey.runtime.jax_settings import covey_jax_settings

    flags = {name: value for name, value in arguments.flags.items() if name in RunSettings.options()}
    try:
        with covey_jax_settings():
            config = SettingsLayer.from_config(arguments.flags.get("config"))
            plan = make_plan(algo, env, config, SettingsLayer(flags, arguments.algo, arguments.env))
    except (InputError, RunError) as error:
        return {}, {}, f"{_DEPENDS_ON_THE_RUN} This run could not be planned: {error}"
    learners = {team.name: (algorithm.name, algorithm.values()) for team, algorithm in plan.assignment.learners}
    run = plan.settings.values() if arguments.command == "train" else {"steps": plan.settings.steps}
    return run, learners, f"In brackets are the values that a run on {env} would use, with the flags given so far."


def summary(thing: object) -> str:
    return (inspect.getdoc(thing) or "").partition("\n")[0]


def _env_help(env: str) -> list[str]:
    if normalised_name(env) in TASKS or env.replace("-", "").isalnum():
        task = task_class(env)
        return [f"{env}: {summary(task)}", *_rows("env.", task.options().values(), {})]
    from covey.envs.factories import Factory

    named, takes_others = Factory(env).parameters()
    lines = [
        f"{env}: --env.NAME VALUE goes to its factory" + (", which takes options of any name." if takes_others else "")
    ]
    for name, parameter in named.items():
        default = "Required." if parameter.default is parameter.empty else f"[{parameter.default!r}]"
        lines.append(_row(f"--env.{name.replace('_', '-')}", default))
    return lines


def _rows(group: str, options: Iterable[Option], defaults: Mapping[str, Any]) -> list[str]:
    rows = []
    for option in options:
        default = show_value(defaults.get(option.name, option.default))
        flag = f"--{group}{option.name.replace('_', '-')} {_placeholder(option.type)}"
        rows.append(_row(flag, option.help + (f" [{default}]" if default else "")))
    return rows


def show_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return (";" if value and isinstance(value[0], list | tuple) else ",").join(map(show_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:_}" if isinstance(value, int) and value >= 10_000 else str(value)


def _placeholder(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    if get_origin(kind) is tuple:
        return _placeholder(get_args(kind)[0]).rstrip(".") + "..."
    return {bool: "", int: "N", StepCount: "N", float: "X", str: "TEXT", NameOrClass: "NAME"}[kind]


def _row(left: str, right: str) -> str:
    width = max(min(shutil.get_terminal_size((120, 24)).columns, 140), 70)
    first = f"  {left}  ".ljust(_COLUMN)
    return textwrap.fill(right, width, initial_indent=first, subsequent_indent=" " * _COLUMN, break_on_hyphens=False)
