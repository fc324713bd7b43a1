"""The identity of an environment: its code, its packages, and the files and objects among its options."""

import contextlib
import functools
import hashlib
import inspect
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from covey.config.environments.names import EnvLike, EnvReference
from covey.config.identity import FILE, INPUTS, OBJECTS, Identity, changes, code_entries
from covey.core.settings import plain_key
from covey.envs.factories import find_module
from covey.errors import warn_once
from covey.privacy.secret_forms import is_secret_name
from covey.storage.config_files import is_storable
from covey.user_code.fingerprints import Fingerprint, digest, file_digest, module_of
from covey.user_code.loading import import_module
from covey.user_code.named_code import remember_code, remember_options
from covey.user_code.names import file_of, is_registry_id
from covey.user_code.origins import importable_name
from covey.user_code.shipped_files import local_copy

_SUITE_PACKAGES = {"openspiel": "open_spiel"}
_FILES_OF_SECRETS = r"key|token|secret|cred|passw|auth|\.(env|pem|netrc)$"


def identify_environment(env: EnvLike | EnvReference, options: Mapping[str, Any]) -> Identity:
    """The identity of an environment that is about to be used, which thereby counts as named by the user."""
    reference = EnvReference.of(env)
    name, source = reference.name, reference.given
    if reference.kind == "task":
        return {}
    if isinstance(source, str):
        module = find_module(source)
        identity = code_entries("environment", module, module, _registry_packages(source))
        if is_registry_id(name) and (scenario := file_of(name)):
            identity[f"environment{INPUTS}"] = digest(file_digest(local_copy(scenario).resolve()))
    elif importable_name(source):
        identity = code_entries("environment", source, module_of(source))  # as if it had been given by that name
    else:
        code = source.func if isinstance(source, functools.partial) else source
        code = code if inspect.isclass(code) or inspect.isroutine(code) else type(code)
        identity = code_entries("environment", code, source)
    if objects := {option: value for option, value in _leaves(options) if not is_storable(value)}:
        identity[f"environment{OBJECTS}"] = Fingerprint(dict(sorted(objects.items()))).digest
    remember_code(name)
    remember_options(options)
    return identity


def identify_unbuilt(env: EnvLike, options: Mapping[str, Any]) -> Identity:
    """The same with the files that the options name. Only building it could show which of them it writes."""
    return identify_environment(env, options) | identify_files(files_in(options))


def files_in(options: Mapping[str, Any]) -> dict[Path, int]:
    """The files that an environment's options name, each with the time of its last change. Secrets' are left out."""
    return {
        Path(value): Path(value).stat().st_mtime_ns
        for name, value in _leaves(options)
        if isinstance(value, str | Path)
        and os.path.isfile(value)  # noqa: PTH113 (it takes any text)
        and not any(re.search(_FILES_OF_SECRETS, text.lower()) for text in (name, Path(value).name))
    }


def identify_files(files: Mapping[Path, int]) -> Identity:
    """A file that has changed since `files_in` saw it is one that the environment writes, and so is left out."""
    identity: Identity = {}
    for path, changed_at in files.items():
        with contextlib.suppress(OSError), path.open("rb") as file:
            if path.stat().st_mtime_ns == changed_at:
                code = path.suffix == ".py" and file_digest(path.resolve())
                contents = code or hashlib.file_digest(file, "sha256").hexdigest()
                identity[FILE + path.name] = digest(identity.get(FILE + path.name), contents)
    return identity


def warn_of_changed_environment(trained: Mapping[str, Any], identity: Identity, name: str) -> None:
    """`trained` is a policy file's record of its environment."""
    old = trained.get("identity") or ({"environment": trained["digest"]} if trained["digest"] else {})
    for change in changes(old, identity, name):
        warn_once(f"{change}. It is not that which the policy was trained on, so its score may differ.")


def _registry_packages(name: str) -> list[str]:
    """The packages behind an id in a registry: the suite, or the one whose class the id is registered with."""
    scheme, _, rest = name.partition(":")
    if not is_registry_id(name):
        return []
    if scheme != "gymnasium":
        return [_SUITE_PACKAGES.get(scheme, scheme)]
    entry = getattr(import_module("gymnasium").registry.get(rest.rpartition(":")[2]), "entry_point", "")
    return re.findall(r"^\w+", entry if isinstance(entry, str) else getattr(entry, "__module__", ""))


def _leaves(options: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value among the options, at any depth, with its dotted name. Secrets are left out."""
    if name and type(options) not in (dict, list, tuple):
        yield name, options
        return
    for key, value in options.items() if isinstance(options, Mapping) else enumerate(options):
        if not is_secret_name(key):
            yield from _leaves(value, f"{name}.{plain_key(key)}")
