"""From the words of a command line to a command and its arguments.

argparse reads the flags that a command declares. A dotted flag, such as --env.N, may have any name, because it may be
meant for a factory of the user's. Those are taken out first, and checked by whatever they are meant for.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from itertools import takewhile
from typing import Any, NamedTuple, get_origin

from covey._startup import without_garbage_collection
from covey.cli.catalogue import COMMANDS, Command
from covey.cli.values import read_dotted, read_flag, read_seeds
from covey.core.conversion import BOOLEANS, convert
from covey.core.settings import plain_key
from covey.errors import InputError, unknown

_SEED_ADVICE = {
    "seed": "--seed takes one seed. For several, use `covey study --seeds 0 1 2`.",
    "seeds": "Here --seeds takes the number of seeds, as in --seeds 3.",
}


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
    owns_process: bool = False  # whether this is the `covey` program, and not a call within another


def parse(words: list[str]) -> tuple[Callable[[Arguments], Result], Arguments]:
    if words == ["--version"]:
        return _function("help", "version"), Arguments("")
    if not words or words[0] in ("-h", "--help", "help"):
        return _function("help", "show"), Arguments(words[1] if words[1:] and words[1] in COMMANDS else "")
    name, *rest = words
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command, arguments = COMMANDS[name], Arguments(name)
    declared = _take_dotted(command, [word for word in rest if word not in ("-h", "--help")], arguments)
    _read_declared(command, declared, arguments)
    if {"-h", "--help"} & set(rest):
        return _function("help", "show"), arguments
    count = len(arguments.words)
    if count < command.fewest_words or (count > len(command.words) and not command.takes_many_words):
        usage, got = " ".join(["covey", name, *command.words]), " ".join(arguments.words) or "none"
        advice = [text for flag, text in _SEED_ADVICE.items() if flag in arguments.flags and got[-1].isdigit()]
        raise InputError(
            f"Expected `{usage}` and then flags, but got {got}. {' '.join(advice) or f'See `covey {name} --help`.'}"
        )
    return _function(command.module, f"{name}_command"), arguments


@without_garbage_collection()
def _function(module: str, name: str) -> Callable[[Arguments], Result]:
    function: Callable[[Arguments], Result] = getattr(import_module(f"covey.cli.{module}"), name)
    return function


def _take_dotted(command: Command, words: list[str], arguments: Arguments) -> list[str]:
    """Read the dotted flags, and give the other words, with each flag in one spelling and each switch with a value."""
    switches, rest = {option.name: option for option in command.flags if option.type is bool}, []
    # After a switch, a word such as 1 or off could also be the name of a run.
    may_be_run = len(_values(words)) < command.fewest_words or command.takes_many_words
    states = ("true", "false") if may_be_run else BOOLEANS
    while words:
        word, *words = words
        flag, *inline = word.split("=", 1)
        name = plain_key(flag.removeprefix("--"))
        if not word.startswith("--"):
            rest.append(word)
        elif "." in flag:
            values, group = inline or _values(words), flag[2:].partition(".")[0]
            words = words if inline else words[len(values) :]
            if group not in command.groups:
                raise unknown("flag", flag, [f"--{known}.{flag.partition('.')[2]}" for known in command.groups])
            read_dotted(flag[2:], values, getattr(arguments, group))
        elif switch := switches.get(name.removeprefix("no_")):
            stated = inline or [words.pop(0) if words and words[0].lower() in states else "true"]
            rest.append(f"{switch.flag()}={convert(switch, stated[0]) != name.startswith('no_')}")
        else:
            if not inline and _values(words) and words[0].startswith("-"):  # argparse would take -1e3 for a flag
                inline = [words.pop(0)]
            rest.append("=".join([f"--{name.replace('_', '-')}", *inline]))
    return rest


def _values(words: list[str]) -> list[str]:
    return list(takewhile(lambda word: not word.startswith("--"), words))


def _read_declared(command: Command, words: list[str], arguments: Arguments) -> None:
    parser = argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, exit_on_error=False, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("words", nargs="*", default=[])
    options = {option.name: option for option in command.flags}
    for option in options.values():
        is_list = get_origin(option.type) is tuple
        parser.add_argument(option.flag(), action="extend" if is_list else "store", nargs="+" if is_list else None)
    try:
        found, others = parser.parse_known_intermixed_args(words)
    except argparse.ArgumentError as error:
        option = options[plain_key(error.argument_name).lstrip("_")]
        raise InputError(f"{error.argument_name} needs a value. {option.help}") from None
    for flag in (word.partition("=")[0] for word in others if word.startswith("-")):
        raise _unknown_flag(command, flag)
    given = vars(found)
    arguments.words = given.pop("words")
    if arguments.command == "study" and "seeds" in given:
        arguments.flags["seeds"], file = read_seeds(given.pop("seeds"))
        arguments.words += file
    arguments.flags |= {name: read_flag(options[name], value) for name, value in given.items()}


def _unknown_flag(command: Command, flag: str) -> InputError:
    """It may be a setting of an algorithm or of a task, without its prefix."""
    from covey.registry import ALGORITHMS, TASKS, algorithm_class, task_class

    hint = "An algorithm's settings start with --algo., and a task's with --env." if "algo" in command.groups else ""
    for group, names, find in (("algo", ALGORITHMS, algorithm_class), ("env", TASKS, task_class)):
        for name in names if group in command.groups else ():
            for option in find(name).options().values():
                if plain_key(option.flag()) == plain_key(flag):
                    return InputError(
                        f"Unknown flag {flag!r}. Did you mean {option.flag(f'{group}.')!r}? {hint}".strip()
                    )
    return unknown("flag", flag, [option.flag() for option in command.flags], hint)
