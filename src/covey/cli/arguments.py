"""From the words of a command line to a command and its arguments."""

import ast
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple, get_origin

from covey._startup import without_garbage_collection
from covey.cli.catalogue import COMMANDS, Command
from covey.core.errors import InputError, unknown
from covey.core.settings import convert, plain_key


class Result(NamedTuple):
    text: str
    status: int = 0


@dataclass
class Arguments:
    command: str
    words: list[str] = field(default_factory=list)
    flags: dict[str, Any] = field(default_factory=dict)
    algo: dict[str, Any] = field(default_factory=dict)
    env: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)


def parse(words: list[str]) -> tuple[Callable[[Arguments], Result], Arguments]:
    if words == ["--version"]:
        return _function("help", "version"), Arguments("")
    if not words or words[0] in ("-h", "--help", "help"):
        return _function("help", "show"), Arguments(words[1] if words[1:] and words[1] in COMMANDS else "")
    name, *rest = words
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command, arguments = COMMANDS[name], Arguments(name)
    wants_help = bool({"-h", "--help"} & set(rest))
    rest = [word for word in rest if word not in ("-h", "--help")]
    while rest:
        word = rest.pop(0)
        if not word.startswith("--"):
            arguments.words.append(word)
        elif "." in word.partition("=")[0]:
            _read_dotted(command, word[2:], rest, arguments)
        else:
            _read_flag(command, word[2:], rest, arguments)
    if wants_help:
        return _function("help", "show"), arguments
    given, wanted = len(arguments.words), len(command.words)
    if given < wanted - "".join(command.words).count("[") or (
        given > wanted and not "".join(command.words).endswith("...")
    ):
        got = f"got {' '.join(arguments.words)}" if given else "got none"
        usage = " ".join(["covey", name, *command.words])
        raise InputError(f"Expected `{usage}` and then flags, but {got}. See `covey {name} --help`.")
    return _function(command.module, f"{name}_command"), arguments


@without_garbage_collection()
def _function(module: str, name: str) -> Callable[[Arguments], Result]:
    function: Callable[[Arguments], Result] = getattr(import_module(f"covey.cli.{module}"), name)
    return function


def _take_values(inline: list[str], rest: list[str], most: int | None) -> list[str]:
    values = list(inline)
    while not inline and rest and not rest[0].startswith("--") and len(values) != most:
        values.append(rest.pop(0))
    return values


def _read_flag(command: Command, word: str, rest: list[str], arguments: Arguments) -> None:
    flag, *inline = word.split("=", 1)
    options, name = {option.name: option for option in command.flags}, plain_key(flag)
    negated = name not in options and name.startswith("no_")
    option = options.get(name.removeprefix("no_") if negated else name)
    if option is None or (negated and option.type is not bool):
        hint = (
            "An algorithm's settings start with --algo., and a task's with --env." if "algo" in command.groups else ""
        )
        raise unknown("flag", f"--{flag}", [f"--{name.replace('_', '-')}" for name in options], hint)
    if option.type is bool:
        stated = inline or (_take_values([], rest, 1) if rest[:1] in (["true"], ["false"]) else ["true"])
        arguments.flags[option.name] = convert(option, stated[0]) != negated
        return
    is_list = get_origin(option.type) is tuple
    if not (values := _take_values(inline, rest, None if is_list else 1)):
        raise InputError(f"--{flag} needs a value. {option.help}")
    earlier = arguments.flags.get(option.name, ()) if is_list else ()
    converted = [convert(option, value) for value in values]
    arguments.flags[option.name] = sum(converted, earlier) if is_list else converted[0]


def _read_dotted(command: Command, word: str, rest: list[str], arguments: Arguments) -> None:
    flag, *inline = word.split("=", 1)
    group, *path, name = flag.split(".")
    if group not in command.groups:
        hint = "A resumed run keeps the settings in its config.toml." if arguments.command == "resume" else ""
        raise unknown("flag", f"--{flag}", [f"--{known}.{name}" for known in command.groups], hint)
    values: list[Any] = _take_values(inline, rest, None)
    if group in ("grid", "search"):
        if not values:
            raise InputError(f"--{flag} needs the values to try.")
        values = [[_literal(value) if path[:1] == ["env"] else value for value in values]]
    elif not values:
        name, values = (name[3:], [False]) if plain_key(name).startswith("no_") else (name, [True])
    elif group == "env":
        values = [_literal(value) for value in values]
    table = getattr(arguments, group)
    for key in path:
        table = table.setdefault(key, {})
    table[name] = values[0] if len(values) == 1 else values


def _literal(text: str) -> Any:
    """A factory declares no types, so read what the text looks like."""
    if text.lower() in ("true", "false", "none", "null"):
        return json.loads(text.lower().replace("none", "null"))
    try:
        value = ast.literal_eval(text) if re.match(r"""[-+\d.\[({"']""", text) else text
    except (ValueError, SyntaxError):
        return text
    return int(value) if re.fullmatch(r"\d+[eE]\+?\d\d?", text) else value  # 1e3 is how people write a count
