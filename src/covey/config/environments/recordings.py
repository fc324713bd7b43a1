"""The environment that a recording came from, and whether a run is about to learn from it in another."""

import ast
import contextlib
import json
import re
from pathlib import Path
from typing import Any

from covey.config.environments.names import EnvReference
from covey.config.environments.source import EnvSource, with_later_options
from covey.config.identity import FILE, changes
from covey.data.folder import read_about
from covey.envs.factories import Factory
from covey.errors import InputError, first_few
from covey.privacy.redaction import LOCAL_FOLDER, for_sharing, map_texts
from covey.privacy.secret_forms import texts_in
from covey.registry import TASKS
from covey.user_code.names import USUAL_FACTORIES, is_registry_id

_NOT_GIVEN = "left out"
_ADVICE = "or add --allow-other-env to learn from them all the same."


def describe_environment(source: EnvSource, is_played: bool) -> dict[str, Any]:
    """For a recording's about.json, which is made for sharing. Logs may have had a time limit that is not given."""
    adapter = source.adapter
    spaces = zip(adapter.spec.roles, adapter.observation_spaces, adapter.action_spaces, strict=True)
    return {
        "environment": for_sharing(source.label),
        "options": {name: repr(value) for name, value in for_sharing(dict(source.options)).items()},
        "identity": source.identity,
        **({"time_limit": source.settings.time_limit} if is_played or source.settings.time_limit else {}),
        "roles": [{"agents": role.agents, "observation": seen, "action": done} for role, seen, done in spaces],
    }


def require_same_environment(data: Path, env: EnvReference, source: EnvSource) -> None:
    """Episodes can fit an environment's spaces, and yet show the play of another task."""
    about = read_about(data)
    if "environment" not in about:
        return
    if _are_unrelated(name := about["environment"], for_sharing(source.label)):
        raise InputError(
            f"The episodes in {data} come from {name}, and this run is on {source.label}. Train on {name}, {_ADVICE}"
        )
    recorded = {key: _literal(text) for key, text in about.get("options", {}).items()}
    # An option that is left out equals one that is given its default. A built-in task's options are all recorded.
    parameters = Factory(env.given).parameters()[0] if env.kind == "factory" else {}
    defaults = {key: each.default for key, each in parameters.items() if each.default is not each.empty}
    both = [for_sharing(defaults | dict(options)) for options in (with_later_options(name, recorded), source.options)]
    # A file may be given by any path, if the identity has its contents or if its folder was not recorded.
    identity = about.get("identity", {})
    files = {what.removeprefix(FILE) for what in identity if what in source.identity and what.startswith(FILE)}
    files |= {Path(text).name for text in texts_in(both) if text.startswith(LOCAL_FOLDER)}
    before, now = map_texts(lambda text: Path(text).name if Path(text).name in files else text, both)
    differences = [
        f"{key} was {before.get(key, _NOT_GIVEN)}, and here it is {now.get(key, _NOT_GIVEN)}"
        for key in sorted((before.keys() | now.keys()) - {"render_mode"})
        if _as_json(before.get(key, _NOT_GIVEN)) != _as_json(now.get(key, _NOT_GIVEN))
    ]
    if differences:
        raise InputError(
            f"The episodes in {data} were recorded with other options of the environment: {first_few(differences)}. "
            f"Give the recording's options with --env.NAME, {_ADVICE}"
        )
    if (limit := about.get("time_limit", source.settings.time_limit)) != source.settings.time_limit:
        raise InputError(
            f"The episodes in {data} were recorded with another time limit. Give --time-limit {limit}, {_ADVICE}"
        )
    if _has_module(name) != _has_module(source.label):  # a lambda may only wrap the factory that the other names
        identity = {what: value for what, value in identity.items() if what.startswith(FILE)}
    if changed := changes(identity, source.identity, source.label):
        raise InputError(
            f"The episodes in {data} were recorded in another version of the environment. {'. '.join(changed)}. "
            f"Train on the version that recorded them, {_ADVICE}"
        )


def _has_module(name: str) -> bool:
    """Code that was defined in a script or a notebook has none."""
    return name in TASKS or bool(re.search("[.:]", name))


def _are_unrelated(first: str, second: str) -> bool:
    """One environment may be named by its module or its file, with or without its class. A lambda could be any."""
    names = (first, second)
    if not all(map(_has_module, names)):
        return False
    if any(name in TASKS or is_registry_id(name) for name in names):
        return first != second
    modules, _, factories = zip(*(name.partition(":") for name in names), strict=True)
    if all(factory[:1].isupper() for factory in factories):
        return len(set(factories)) > 1
    functions = {factory for factory in factories if factory[:1].islower()}
    if len(functions) > 1 and not functions <= set(USUAL_FACTORIES):
        return True
    return len({module.removesuffix(".py").rpartition(".")[2] for module in modules}) > 1


def _literal(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return _Shown(text)


class _Shown:
    """A value that is known only by its repr, as is an infinite number or a path."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _as_json(value: Any) -> Any:
    """So that a list equals a tuple, and any other object is compared by its repr."""
    return json.loads(json.dumps(_literal(repr(value)), default=repr, skipkeys=True))
