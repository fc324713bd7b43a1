"""The public surface as data, and what a release's surface demands of the present one.

`python -m support.surface NAME`, run in tests/, records the present surface as that of the release NAME.
"""

import dataclasses
import inspect
import json
import sys
import typing
from pathlib import Path

import covey
import covey.core
import covey.parts
from covey.cli.catalogue import COMMANDS
from covey.core.algorithm import Messages, Tally
from covey.core.conversion import NameOrClass, Option
from covey.registry import ALGORITHMS, SCRIPTS, TASKS, algorithm_class, task_class
from covey.studies.arena.tournament import Standing
from covey.training.assignment import Message
from covey.training.scores import Score

RELEASES = Path(__file__).parents[1] / "stored" / "surface"
# No package exports these, but public functions return them.
_RETURNED = {
    "Message": Message,
    "Messages": Messages,
    "Option": Option,
    "Score": Score,
    "Standing": Standing,
    "Tally": Tally,
}
# Covey builds these and users only read them, so their constructors are private.
_RESULTS = ("Run", "Status", "TrainedPolicy")
_SPECIAL_METHODS = ("__call__", "__fspath__")


def present_surface():
    """Each public thing by a name that says where it is, with what a program can rely on about it."""
    surface = {}
    for package in (covey, covey.core, covey.parts):
        for name in package.__all__:
            surface |= _describe(f"{package.__name__}.{name}", getattr(package, name))
    for name, kind in _RETURNED.items():
        surface |= _describe(name, kind)
    for name in [*ALGORITHMS, *SCRIPTS, "random"]:
        surface |= {f"algorithm {name}": {}, **_options(f"algorithm {name}", algorithm_class(name).options().values())}
    for name in TASKS:
        surface |= {f"task {name}": {}, **_options(f"task {name}", task_class(name).options().values())}
    for name, command in COMMANDS.items():
        surface[f"command {name}"] = {"words": list(command.words), "choices": list(command.groups)}
        surface |= _options(f"command {name}", command.flags)
    return surface


def breaks(released, present):
    """The ways in which a program written against `released` could fail with `present`."""
    found = []
    for name, old in released.items():
        new = present.get(name)
        if new is None:
            found.append(f"{name} is gone")
            continue
        for aspect, before in old.items():
            if aspect not in new or not _KEEPS[aspect](before, new[aspect]):
                found.append(f"{name} had the {aspect} {before}, and now has {new.get(aspect)}")
    return found


def _keeps_parameters(old, new):
    """Positional ones stay in their places, every default stays, and whatever is added is optional."""
    old_positional, new_positional = ([name for name, kind, _ in each if kind == "positional"] for each in (old, new))
    new = [next((before for before in old if _only_gained_fields(before, each)), each) for each in new]
    added = [parameter for parameter in new if parameter not in old]
    return (
        new_positional[: len(old_positional)] == old_positional
        and all(parameter in new for parameter in old)
        and all(default != "required" for _, _, default in added)
    )


def _only_gained_fields(old, new):
    """Whether a parameter's default is a dataclass that is as it was, but for further fields at its end."""
    return old[:2] == new[:2] and "=" in old[2] and new[2].startswith(old[2].removesuffix(")") + ", ")


_KEEPS = {
    "parameters": _keeps_parameters,
    "fields": lambda old, new: old == new,  # a tuple is unpacked, so even a new field breaks it
    "words": lambda old, new: old == new,
    "type": lambda old, new: old == new,
    "choices": lambda old, new: set(old) <= set(new),
    "bases": lambda old, new: set(old) <= set(new),
    "abstract methods": lambda old, new: set(new) <= set(old),
}


def _describe(name, thing):
    if inspect.isfunction(thing):
        return {name: {"parameters": _parameters(thing)}}
    if not inspect.isclass(thing) or typing.get_origin(thing):
        return {name: {}}
    bases = [base.__name__ for base in _bases(thing)]
    surface = {name: {"bases": bases, "abstract methods": sorted(getattr(thing, "__abstractmethods__", ()))}}
    if issubclass(thing, BaseException):
        return surface
    if issubclass(thing, tuple):
        surface[name]["fields"] = list(thing._fields)
    if issubclass(thing, covey.core.Settings):
        surface |= _options(name, thing.options().values())
    elif thing.__name__ not in _RESULTS:
        surface[name]["parameters"] = _parameters(thing.__new__ if issubclass(thing, tuple) else thing.__init__)
    if issubclass(thing, covey.core.Algorithm) and name.count(".") == 1:
        return surface  # a built-in algorithm's other members are private
    for member in _members(thing):
        value = getattr(thing, member, None)
        is_method = callable(value) and inspect.isroutine(value)
        surface[f"{name}.{member}"] = {"parameters": _parameters(value)} if is_method else {}
    return surface


def _bases(kind):
    """The public and the built-in classes for which `issubclass` holds, whether by inheritance or by registration."""
    public = [getattr(package, name) for package in (covey, covey.core, covey.parts) for name in package.__all__]
    classes = [each for each in public if inspect.isclass(each) and not typing.get_origin(each)]
    built_in = [base for base in kind.__mro__ if base.__module__ == "builtins"]
    return [base for base in (*classes, *built_in) if base is not kind and issubclass(kind, base)]


def _members(kind):
    names = {name for base in kind.__mro__ if base.__module__.startswith("covey") for name in vars(base)}
    if dataclasses.is_dataclass(kind) and kind is not covey.parts.TeamNetwork:  # its weights are private
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith("_") or name in _SPECIAL_METHODS)


def _parameters(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", "_cls"):
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            described.append(["*" if parameter.kind is parameter.VAR_POSITIONAL else "**", "variable", "optional"])
            continue
        kind = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else "positional"
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        described.append([parameter.name, kind, default])
    return described


def _options(owner, options):
    """Settings and flags are given by name, so their order is free. So are their defaults, which runs record."""
    described = {}
    for option in options:
        is_choice = typing.get_origin(option.type) is typing.Literal
        about = {"choices": list(typing.get_args(option.type))} if is_choice else {"type": _type_name(option.type)}
        described[f"{owner} setting {option.name}"] = about
    return described


def _type_name(kind):
    if typing.get_origin(kind) is tuple:
        return f"list of {_type_name(typing.get_args(kind)[0])}"
    return "name or class" if kind == NameOrClass else getattr(kind, "__supertype__", kind).__name__


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(about)}" for name, about in present_surface().items()]
    with (RELEASES / f"{sys.argv[1]}.json").open("x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
