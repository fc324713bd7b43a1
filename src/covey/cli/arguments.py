"""From the words of a command line to a command and its arguments."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple, get_origin

from covey._startup import without_garbage_collection
from covey.cli.catalogue import COMMANDS, Command
from covey.cli.values import joined_lists, literal
from covey.core.conversion import BOOLEANS, Option, convert, split_commas
from covey.core.limits import MOST_NESTING
from covey.core.settings import plain_key
from covey.errors import InputError, unknown
from covey.privacy.redaction import without_secrets

_SEED_ADVICE = {
    "--seed": "It takes one seed. For several, use `covey study --seeds 0 1 2`.",
    "--seeds": "Here it takes the number of seeds, as in --seeds 3.",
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
    wants_help = bool({"-h", "--help"} & set(rest))
    rest = [word for word in rest if word not in ("-h", "--help")]
    flag = ""
    while rest:
        word = rest.pop(0)
        if not word.startswith("--"):
            if flag and _has_all_words(command, arguments) and not wants_help:
                advice = _SEED_ADVICE.get(flag, f"See `covey {name} --help`.")
                raise InputError(f"{word!r} is one word too many, after {flag}. {advice}")
            arguments.words.append(word)
            continue
        flag = word.partition("=")[0]
        if "." in word.partition("=")[0]:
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


def _has_all_words(command: Command, arguments: Arguments) -> bool:
    return len(arguments.words) >= len(command.words) and not "".join(command.words).endswith("...")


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
        raise _unknown_flag(command, flag)
    if option.type is bool:
        # A word such as 1 or off could also be the name of a run.
        states = BOOLEANS if _has_all_words(command, arguments) or arguments.command == "study" else ("true", "false")
        stated = inline or (_take_values([], rest, 1) if rest and rest[0].lower() in states else ["true"])
        arguments.flags[option.name] = convert(option, stated[0]) != negated
        return
    if option.name == "seeds" and arguments.command == "study":
        arguments.flags["seeds"] = _read_seeds(option, inline, rest)
        return
    is_list = get_origin(option.type) is tuple
    if not (values := _take_values(inline, rest, None if is_list else 1)):
        raise InputError(f"--{flag} needs a value. {option.help}")
    values = joined_lists(values, at_commas=False) if option.type != tuple[str, ...] else values
    earlier = arguments.flags.get(option.name, ()) if is_list else ()
    converted = [convert(option, value) for value in values]
    arguments.flags[option.name] = sum(converted, earlier) if is_list else converted[0]


def _read_seeds(option: Option, inline: list[str], rest: list[str]) -> int | list[str]:
    """One number says how many seeds, and several say which."""
    values = _take_values(inline, rest, 1)
    while not inline and rest and rest[0].strip("[](),").isdigit():  # a study's file may follow
        values.append(rest.pop(0))
    if not values:
        raise InputError(f"--seeds needs a value. {option.help}")
    text = " ".join(values)
    try:
        seeds = [seed for word in text.strip("[]() ").split() for seed in split_commas(word, may_be_large=True)]
    except ValueError as expected:
        raise InputError(f"--seeds must be {expected}, not {text!r}.") from None
    is_count = len(seeds) == 1 and not text.startswith(("[", "("))
    return int(convert(option, seeds[0])) if is_count else seeds


def _unknown_flag(command: Command, flag: str) -> InputError:
    """It may be a setting of an algorithm or of a task, without its prefix."""
    from covey.registry import ALGORITHMS, TASKS, algorithm_class, task_class

    flags = [f"--{option.name.replace('_', '-')}" for option in command.flags]
    hint = "An algorithm's settings start with --algo., and a task's with --env." if "algo" in command.groups else ""
    for group, names, find in (("algo", ALGORITHMS, algorithm_class), ("env", TASKS, task_class)):
        if group in command.groups and any(plain_key(flag) in map(plain_key, find(name).options()) for name in names):
            return InputError(f"Unknown flag '--{flag}'. Did you mean '--{group}.{flag}'? {hint}".strip())
    return unknown("flag", f"--{flag}", flags, hint)


def _read_dotted(command: Command, word: str, rest: list[str], arguments: Arguments) -> None:
    flag, *inline = word.split("=", 1)
    group, *path, name = flag.split(".")
    if group not in command.groups:
        raise unknown("flag", f"--{flag}", [f"--{known}.{name}" for known in command.groups])
    if len(path) > MOST_NESTING:
        raise InputError(f"--{flag:.40}... is nested more than {MOST_NESTING} deep. Flatten it.")
    is_grid = group in ("grid", "search")  # in which a comma may stand between the values to try
    values: list[Any] = joined_lists(_take_values(inline, rest, None), at_commas=not is_grid)
    without_secrets(values, name)  # from here on, messages mask them
    if is_grid:
        if not values:
            raise InputError(f"--{flag} needs the values to try.")
        values = [[literal(flag, value, in_grid=True) if path[:1] == ["env"] else value for value in values]]
    elif not values:
        name, values = (name[3:], [False]) if plain_key(name).startswith("no_") else (name, [True])
    elif group == "env":
        values = [literal(flag, value) for value in values]
    table, value = getattr(arguments, group), values[0] if len(values) == 1 else values
    for depth, key in enumerate(path, 1):
        if not isinstance(table := table.setdefault(key, {}), dict):
            raise InputError(f"--{'.'.join([group, *path[:depth]])} has a value, so --{flag} cannot. Leave one out.")
    if isinstance(table.get(name), dict) and not isinstance(value, dict):
        raise InputError(f"--{flag}.{next(iter(table[name]), '')} has a value, so --{flag} cannot. Leave one out.")
    table[name] = table.get(name, {}) | value if isinstance(table.get(name), dict) else value
