"""Which of the code that a stored run names may run: what the user has named too, or allows with `--trust`.

Code is trusted by where it is found, so the user may edit it, and a file of the same name in a download is not it.
In another place, it is trusted if it is the very file that was named, or if all its project's code is the same.
"""

import contextlib
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from covey.errors import InputError, UntrustedCode, log
from covey.privacy.redaction import LOCAL_FOLDER, without_secrets
from covey.user_code import trust
from covey.user_code.known_copies import CODE_SUFFIXES, keys_of
from covey.user_code.loading import load_code, missing_file, modules_of
from covey.user_code.names import (
    USUAL_FACTORIES,
    NameInFolder,
    attribute_of,
    file_of,
    folder_of,
    is_registry_id,
    module_name_of,
    names_code,
    split_file,
)
from covey.user_code.origins import FROM_PYTHON
from covey.user_code.projects import ADDED_FOLDERS, folders_for, home_of, is_findable
from covey.user_code.shipped_files import local_copy, unshipped
from covey.user_code.source_files import files_named, own_file

_WELL_KNOWN_PACKAGES = (
    *("pettingzoo", "mpe2", "magent2", "lbforaging", "rware", "sumo_rl", "smac", "smacv2", "smaclite", "matrixgames"),
    *("gymnasium_robotics", "highway_env", "jaxmarl", "jumanji", "pgx", "vmas"),
)
_BESIDE_CONFIG = ("metrics.jsonl", "policy.safetensors", "checkpoints", "optuna.journal")
_KEYS_WITH_CODE = ("init", "baseline", "scenarios", "algo", "env", "algos", "envs", "grid", "part")
_FIRST_FORMAT_WITH_TRUST = 3
_SECONDS_TO_UNPACK = 2


def remember_code(name: str) -> None:
    """Record that the user has named an environment, an algorithm or one of its parts."""
    if name.startswith(FROM_PYTHON):
        return
    place, (file, contents) = _key(name), _keys_elsewhere(name)
    if not trust.is_named(f"{place} with {contents}"):
        trust.remember([place])
    if trust.is_named(place):  # and not merely allowed by --trust
        trust.remember(filter(None, (file, contents)))


def remember_options(options: Mapping[str, Any]) -> None:
    for _, text in _code_among(options):
        trust.remember([text] if _is_name(text) else [text, _option_key(text)])
        if _is_name(text):
            remember_code(text)


def is_trusted(name: str) -> bool:
    return _was_named(name) or trust.is_allowed_by_flag([_key(name)])


def trusted_name(name: str, run: Path | None, import_folder: str = "") -> str:
    """For a name that a run holds: require that its code may run, say that it will, and give the name to import.

    If a file is gone, a copy of it in the run folder is taken.
    """
    if name.startswith(FROM_PYTHON):
        return name
    file, module = file_of(name), module_name_of(name)
    if file and not local_copy(file).exists():
        if not (run and (run / file.name).is_file()):
            raise missing_file(file)
        file, attribute = (run / file.name).resolve(), split_file(name)[1]
        name = f"vmas:{file}" if is_registry_id(name) else f"{file}:{attribute}".removesuffix(":")
    elif module and import_folder:
        name = NameInFolder.of(name, str(local_copy(Path(import_folder))))
    if _is_well_known(name):
        return name
    if module and not home_of(module, folder_of(name)) and not is_findable(module.partition(".")[0]):
        raise InputError(f"Cannot import {module}, which the run names. Is it installed?")
    if not is_trusted(name):
        if not (run and _is_in_own_project(name, run) and _is_defined_by_the_user(name)):
            raise _refusal(f"The run names the code {name if file else _key(name)}", "name it yourself, as with --env")
        remember_code(name)
    if not (modules_of(file) if file else module in sys.modules):
        log.warning(f"Importing {file or module or name}, which the run names.")
    return name


def require_trusted_options(options: Mapping[str, Any], prefix: str, run: Path | None) -> None:
    """Stored options and settings can name code too, such as a scenario's file. `prefix` starts their flags."""
    for name, text in _code_among(options):
        file = file_of(text)
        if file and file.is_absolute() and not re.search(r"[\s=,;]", text) and not local_copy(file).exists():
            continue
        is_known = _was_named(text) if _is_name(text) else trust.is_named(_option_key(text))
        if is_known or trust.is_allowed_by_flag([text, _option_key(text)]):
            continue
        if not (run and (file or names_code(text)) and _is_in_own_project(text, run) and _is_defined_by_the_user(text)):
            raise _refusal(
                f"The stored option {name} = {text!r} may name code", f"give it yourself, as --{prefix}{name}"
            )
        trust.remember([_option_key(text)])


def require_trusted_config(config: Mapping[str, Any], path: Path) -> None:
    """A config file is the user's own word, unless a run or a search wrote it."""
    has_neighbours = any(path.with_name(name).exists() for name in _BESIDE_CONFIG)
    is_in_run = path.name in ("config.toml", "best.toml") and has_neighbours
    if "format" in config or is_in_run:
        settings = {key: value for key, value in config.items() if key.lower() in ("encoder", *_KEYS_WITH_CODE)}
        settings |= settings.pop("scenarios", {})
        require_trusted_options(settings, "", path.parent if is_in_run else None)


def _refusal(cause: str, other_way: str) -> InputError:
    return UntrustedCode(
        f"{cause}, which you have not named on this machine, so Covey does not run it. If you trust its author, add "
        f"--trust to the command that plays or trains the run (trust=True in Python), or {other_way}."
    )


def _key(name: str) -> str:
    """What stands for a name in the user's record: the name, and the place where its code would be found."""
    if file := file_of(name):
        return f"{unshipped(local_copy(file).resolve())}:{split_file(name)[1]}"
    home = home_of(module, folder_of(name)) if (module := module_name_of(name)) else None
    return f"{name} in {unshipped(home)}" if home else str(name)


def _keys_elsewhere(name: str) -> tuple[str | None, str | None]:
    """What stands for a name wherever its project lies: the very file, and the project's contents."""
    file, module = file_of(name), module_name_of(name)
    with contextlib.suppress(OSError):
        if file:
            file = local_copy(file).resolve()
            return keys_of(split_file(name)[1], file, folders_for(file))
        if module and (home := home_of(module, folder_of(name))) and (files := files_named(home, module)):
            return keys_of(name, files[-1], [home])
    return None, None


def _was_named(name: str) -> bool:
    """A copy may be someone else's, who could later put other code there. So its place is not recorded."""
    if trust.is_named(_key(name)):
        return True
    file, contents = _keys_elsewhere(name)
    if file and trust.is_named(file):
        return True
    if is_copy := bool(contents and trust.is_named(contents)):
        trust.note(f"{_key(name)} with {contents}")
    return is_copy


def _option_key(text: str) -> str:
    """An option's text may mean another file in each working folder."""
    return _key(text) if _is_name(text) else " ".join([text, *_files_in(text)])


def _is_name(text: str) -> bool:
    """Whether an option's text is a name like an environment's, and not a command or another kind of file."""
    if file := file_of(text):
        return os.path.isfile(local_copy(file))  # noqa: PTH113
    return not _files_in(text) and bool(re.fullmatch(r"\w[\w.]*(:[\w./-]+)?", text))


def _files_in(text: str) -> list[str]:
    words = re.split(r"[\s=,;]+", text)
    return [str(unshipped(Path(word).resolve())) for word in words if os.path.isfile(word)]  # noqa: PTH113


def _code_among(options: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The texts that may name code, each with the dotted name of its option."""
    if isinstance(options, Mapping):
        for key, value in without_secrets(options).items():
            yield from _code_among(value, f"{name}.{key}".lstrip("."))
    elif isinstance(options, list | tuple):
        for item in options:
            yield from _code_among(item, name)
    elif isinstance(options, str) and _may_name_code(options):
        yield name, options


def _may_name_code(text: str) -> bool:
    """Whether it has the form of a program's file, an import, a command or an expression."""
    if text.startswith((FROM_PYTHON, LOCAL_FOLDER)) and not re.search(r"[\s=,;]", text) and not os.path.lexists(text):
        return False
    if re.search(rf"{CODE_SUFFIXES}|[^\W\d][\w.]*:[^\W\d][\w./-]*$|\w\(.*\)|[$`]|[;|&] *[a-z]+ ", text):
        return True
    first, *arguments = text.split() or [""]
    if re.fullmatch(r"[^\W\d]\w{0,60}(\.\w+)*", text):
        package = text.partition(".")[0]
        is_importable = "." in text and bool(home_of(package) or is_findable(package))
        return is_importable or Path(f"{package}.py").is_file()
    return bool((arguments or os.sep in first) and "\0" not in first and shutil.which(first))


def _is_well_known(name: str) -> bool:
    """Whether it is an id in a suite's own registry, or the usual factory of an installed suite's environment."""
    scheme, _, rest = name.partition(":")
    if file_of(name) or (scheme == "vmas" and os.path.exists(rest)):  # noqa: PTH110
        return False
    if not (module := module_name_of(name)):
        return is_registry_id(name)
    package, *inner = module.split(".")
    if package not in _WELL_KNOWN_PACKAGES or not is_findable(package) or _is_found_here(module, folder_of(name)):
        return False
    if is_registry_id(name):
        return scheme == "gymnasium" and not inner
    is_script = any(re.search(r"^_|test|example|script|^bin$|manual", part) for part in inner)
    return not is_script and (rest in ("", *USUAL_FACTORIES) or bool(re.fullmatch(r"[A-Z]\w*Env(ironment)?", rest)))


def _is_found_here(module: str, import_folder: str) -> bool:
    home = home_of(module, import_folder)
    return home is not None and not _is_on_users_path(home)


def _is_on_users_path(folder: Path) -> bool:
    """The working folder counts only if PYTHONPATH has it, since `python -m` puts any folder on the path."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder == Path.cwd() else sys.path
    return any(Path(entry).is_absolute() and Path(entry).resolve() == folder for entry in {*entries} - ADDED_FOLDERS)


def _is_in_own_project(name: str, run: Path) -> bool:
    """Runs of formats 1 and 2 were trained before there was a record. This says whether their code is the user's.

    It must lie outside the run folder, and either be on the user's own import path, or be at the very path that the
    run stores. Such a file must have the run's owner, and must not have arrived on this disk together with the run.
    """
    config = run / "config.toml"
    if _format_of(config) not in range(_FIRST_FORMAT_WITH_TRUST):
        return False
    file, module = file_of(name), module_name_of(name)
    place = file or (home_of(module, folder_of(name)) if module else None)
    if place is None or not place.exists() or place.resolve().is_relative_to(run.resolve()):
        return False
    if not file and _is_on_users_path(place):
        return True
    if not (name.removeprefix("vmas:").startswith(str(place.resolve())) if file else folder_of(name) == str(place)):
        return False
    ours, theirs = (file or files_named(place, module)[-1]).stat(), config.stat()
    return ours.st_uid == theirs.st_uid and abs(ours.st_ctime - theirs.st_ctime) > _SECONDS_TO_UNPACK


def _format_of(config: Path) -> object:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return tomllib.loads(config.read_text("utf-8-sig")).get("format")
    return None


def _is_defined_by_the_user(name: str) -> bool:
    """A module of the user's also holds what it has imported, as in `env.py:os.system`."""
    if is_registry_id(name) or attribute_of(name) in ("", *USUAL_FACTORIES):
        return True
    return own_file(sys.modules.get(getattr(load_code(name), "__module__", ""))) is not None
