"""What a result came from: the code, the values that it uses, the data and the packages, each as a digest by name.

A run stores its identity under `digests`. Resuming, evaluating, studies, searches and reports all compare these.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from covey.config.environment_names import EnvLike, EnvReference
from covey.core.algorithm import Algorithm
from covey.core.settings import plain_key
from covey.data.folder import data_digest
from covey.envs.factories import file_of, find_module, is_registry_id
from covey.errors import warn_once
from covey.policies.frozen import Frozen
from covey.privacy.secret_forms import is_secret_name
from covey.storage.config_files import is_storable
from covey.storage.named_code import remember_code, remember_options
from covey.user_code.fingerprints import (
    UNKNOWN_DIGEST,
    Fingerprint,
    code_digest,
    digest,
    file_digest,
    module_of,
    package_versions,
)
from covey.user_code.loading import CodeName, import_module, load_code, local_copy, names_code
from covey.user_code.origins import importable_name, is_built_in, origin_of

Identity: TypeAlias = dict[str, str]

# The entry "environment" is the digest of its file, and "environment inputs" is that of all else that its code uses.
INPUTS, PACKAGES, OBJECTS, WEIGHTS = " inputs", " packages", " objects", " weights"
FILE = "environment file "  # and then its name
_DETAILS = (INPUTS, PACKAGES, OBJECTS, WEIGHTS)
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
        identity = _of_code("environment", module, module, _registry_packages(source))
        if is_registry_id(name) and (scenario := file_of(name)):
            identity[f"environment{INPUTS}"] = digest(file_digest(local_copy(scenario).resolve()))
    elif importable_name(source):
        identity = _of_code("environment", source, module_of(source))  # as if it had been given by that name
    else:
        code = source.func if isinstance(source, functools.partial) else source
        code = code if inspect.isclass(code) or inspect.isroutine(code) else type(code)
        identity = _of_code("environment", code, source)
    if objects := {option: value for option, value in _leaves(options) if not is_storable(value)}:
        identity[f"environment{OBJECTS}"] = Fingerprint(dict(sorted(objects.items()))).digest
    remember_code(name)
    remember_options(options)
    return identity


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


def identify_code(what: str, thing: Any) -> Identity:
    """The same for an algorithm, an encoder, a network or a mixer. Covey's own have no entries."""
    if is_built_in(thing):
        return {}
    remember_code(origin_of(thing))
    return _of_code(what, thing, thing)


def identify_run(
    environment: Identity, teams: Mapping[str, Algorithm[Any]], data: str, starts_from: Iterable[Algorithm[Any]] = ()
) -> Identity:
    """`teams` has each team's algorithm or saved policy, and `starts_from` the saved policies of `--init`."""
    identity = environment | identify_data(data)
    for team, algorithm in teams.items():
        of_team = "" if team == "all" else f" of team {team}"
        if isinstance(algorithm, Frozen):
            identity[f"saved policy{of_team}{WEIGHTS}"] = weights_digest([algorithm])
            for _, thing in _parts(algorithm.trained.algorithm):
                identify_code("", thing)
            continue
        remember_options(algorithm.values())
        for what, thing in _parts(algorithm):
            identity |= identify_code(what + of_team, thing)
    if saved := list(starts_from):
        identity[f"policy of --init{WEIGHTS}"] = weights_digest(saved)
    return identity


def identify_data(data: str) -> Identity:
    return {"data": data_digest(Path(data).expanduser())} if data else {}


def weights_digest(saved: Iterable[Algorithm[Any]]) -> str:
    leaves = jax.tree.leaves([frozen.trained.policy for frozen in saved if isinstance(frozen, Frozen)])
    return digest(*(hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest() for leaf in leaves))


def is_unknown(value: str | None) -> bool:
    return str(value).startswith(UNKNOWN_DIGEST)


def is_detail(what: str) -> bool:
    """Whether an entry is of a kind that runs of formats 1 and 2 do not have."""
    return what.endswith(_DETAILS) or what.startswith(FILE)


def subject_of(what: str) -> str:
    """The environment, the algorithm or whatever else an entry is about."""
    if what.startswith(FILE):
        return "environment"
    return next((what.removesuffix(detail) for detail in _DETAILS if what.endswith(detail)), what)


def changes(old: Mapping[str, str], new: Mapping[str, str], environment: str) -> list[str]:
    """A clause for each thing that is known to have changed. Of what an older run did not record, nothing is known."""
    found = []
    for what, now in new.items():
        if (was := old.get(what, now)) != now and not is_unknown(was) and not is_unknown(now):
            name = environment if subject_of(what) == "environment" else ""
            found.append(describe_change(what, name, was, now, "" if what == "data" else "code of the "))
    return list(dict.fromkeys(found))


def warn_of_changed_environment(trained: Mapping[str, Any], identity: Identity, name: str) -> None:
    """`trained` is a policy file's record of its environment."""
    old = trained.get("identity") or ({"environment": trained["digest"]} if trained["digest"] else {})
    for change in changes(old, identity, name):
        warn_once(f"{change}. It is not that which the policy was trained on, so its score may differ.")


def describe_change(what: str, name: str, was: str | None, now: str | None, part: str = "") -> str:
    subject = f"{subject_of(what)}, {name}," if name else subject_of(what)
    if what.startswith(FILE):
        return f"The environment's file {what.removeprefix(FILE)} has changed"
    if what.endswith(PACKAGES):
        return f"The {subject} came from {was} and comes from {now}, so its version has changed"
    if what.endswith(OBJECTS):
        return "A Python object among the environment's options has changed"
    return f"The {part}{subject} has changed"


def _of_code(what: str, code: Any, whole: Any, providers: Iterable[str] = ()) -> Identity:
    found = Fingerprint(whole)
    entries = {
        what: code and code_digest(code),
        what + INPUTS: whole is not None and found.digest,
        what + PACKAGES: package_versions(found.packages | set(providers)),
    }
    return {name: value for name, value in entries.items() if value}


def _parts(algorithm: Algorithm[Any]) -> Iterator[tuple[str, Any]]:
    yield "algorithm", type(algorithm)
    if algorithm.encoder:
        yield "encoder", algorithm.encoder
    for name, value in algorithm.values().items():
        if isinstance(value, CodeName) and names_code(value):
            yield name.replace("_", " "), load_code(value)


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
