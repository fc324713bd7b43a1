"""Which runs of a report belong together, and the names that tell the others apart."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.config.environments.names import short_name
from covey.config.environments.source import NOT_STORED
from covey.config.identity import is_detail, is_unknown, subject_of
from covey.config.settings.sources import TASK
from covey.privacy.redaction import for_sharing, without_folders, without_secrets
from covey.studies.grids import flattened, show_setting
from covey.studies.stored_settings import method_settings, settings_by_name, task_settings
from covey.user_code.fingerprints import UNKNOWN_DIGEST, digest, file_digest
from covey.user_code.names import names_code, split_file
from covey.user_code.origins import BUILT_IN, FROM_PYTHON


@dataclass
class Labelled:
    """A run, with the names of its task and its method. A study gives both."""

    config: dict[str, Any]
    task: str = ""
    method: str = ""
    study: Path | None = None
    # What came of each setting that matters only on some tasks, if that is known.
    effects: dict[str, Any] = field(default_factory=dict, kw_only=True)


def assign_labels(runs: Sequence[Labelled]) -> list[str]:
    """Name the runs that are outside a study, and tell all apart by whatever else differs. Gives warnings.

    No label holds a secret or a local path, although the config of an earlier release's run may.
    """
    for run in runs:
        run.config = run.config | {table: without_secrets(run.config[table]) for table in ("env", "algo")}
    cells = {id(run): (run.study, run.task, run.method) if run.study else None for run in runs}
    for run in runs:
        players = run.config["algorithm"]
        if isinstance(players, dict):
            players = ",".join(f"{side}={Path(name).parent.name or name}" for side, name in players.items())
        run.task, run.method = for_sharing([run.task or short_name(run.config["environment"]), run.method or players])
    warnings = []
    for task, group in _grouped(runs, lambda run: run.task).items():
        versions = _versions(group, _environment_versions(group), is_of_environment=True)
        together: list[Hashable] = [(cell := cells[id(run)]) and cell[:2] for run in group]
        marks, mixed = _code_marks(together, versions, [run.config["environment"] for run in group])
        warnings += [f"The runs on {task} were not all trained on the same version of its code."] if mixed else []
        warnings += _on_unknown_identity(f"on {task}", versions, marks)
        for run, mark in zip(group, marks, strict=True):
            run.task += mark
    for group in _grouped(runs, lambda run: run.task).values():
        for run, mark in zip(group, _setting_marks([task_settings(run.config) for run in group]), strict=True):
            run.task += mark
    for (_, method), group in _grouped(runs, lambda run: (run.task, run.method)).items():
        versions = _versions(group, _method_versions(group), is_of_environment=False)
        together = [cells[id(run)] for run in group]
        marks, mixed = _code_marks(together, versions, [_method_origin(run.config) for run in group])
        warnings += [f"The runs of {method} were not all trained with the same version of its code."] if mixed else []
        warnings += _on_unknown_identity(f"of {method}", versions, marks)
        for run, mark in zip(group, marks, strict=True):
            run.method += mark
    for group in _grouped(runs, lambda run: (run.task, run.method)).values():
        peers = _peers(group)
        warnings += _on_revised_profiles(group, peers) + unlike_seeds(group)
        for run, mark in zip(group, _method_marks(peers), strict=True):
            run.method += mark
    return warnings


def unlike_seeds(runs: Sequence[Labelled]) -> list[str]:
    """A warning for each cell of a study whose seeds a report shows apart, as after a change of Covey's defaults."""
    warnings = []
    for (study, task, method), seeds in _grouped(runs, lambda run: (run.study, run.task, run.method)).items():
        if study and len(set(_method_marks(peers := _peers(seeds)))) > 1:
            what = "teams" if len(set(map(_teams_of, peers))) > 1 else "settings"
            warnings.append(
                f"The seeds of {method} on {task} did not all train with the same {what}, so a report shows them "
                "apart. To train them all alike, give the study another --out."
            )
    return warnings


def _peers(runs: Sequence[Labelled]) -> list[Labelled]:
    """For each run, the one under whose settings it counts. That is itself, unless play revised its task's profile."""
    firsts: dict[Path | None, Labelled] = {}
    return [
        first if run.study and _differ_by_play(run, first := firsts.setdefault(run.study, run)) else run for run in runs
    ]


def _differ_by_play(run: Labelled, other: Labelled) -> bool:
    """Whether their profiles differ, and their settings only in what follows from the profile."""
    configs = run.config, other.config
    if not all("sources" in config for config in configs) or run.config["profile"] == other.config["profile"]:
        return False
    ours, theirs = map(settings_by_name, configs)
    for name in ours.keys() & theirs.keys() - {"gamma"}:
        values = [{repr(setting.value) for setting in own[name]} for own in (ours, theirs)]
        if values[0] != values[1] and all(setting.source != TASK for setting in ours[name] + theirs[name]):
            return False
    return True


def _teams_of(run: Labelled) -> str:
    return "with a team for each side" if isinstance(run.config["algorithm"], dict) else "as one team"


def _on_revised_profiles(runs: Sequence[Labelled], peers: Sequence[Labelled]) -> list[str]:
    """A warning if any run counts under the settings of its peer, although it trained in another way."""

    def training(run: Labelled) -> dict[str, Any]:
        discounts = {value for key, value in flattened(run.config["algo"]).items() if key.split(".")[-1] == "gamma"}
        keeps_dead = run.config.get("profile", {}).get("keeps_dead")
        return {"teams": _teams_of(run), "discount": discounts, "rewards for agents that have left": keeps_dead}

    pairs = [(training(run), training(peer)) for run, peer in zip(runs, peers, strict=True) if run is not peer]
    if not (unlike := dict.fromkeys(what for own, other in pairs for what in own if own[what] != other[what])):
        return []
    return [
        f"The seeds of {runs[0].method} on {runs[0].task} differ in their {' and their '.join(unlike)}, because play "
        "revised the task's profile in some of them. They count as one result. See each seed's config.toml."
    ]


def _method_marks(runs: Sequence[Labelled]) -> list[str]:
    """What tells apart runs of one name: their teams, and then the settings that made a difference to them."""
    idle = {name for name, effect in runs[0].effects.items() if all(run.effects.get(name) == effect for run in runs)}
    teams, marks = _grouped(runs, _teams_of), {}
    for description, own in teams.items():
        settings = [{key: x for key, x in method_settings(run.config).items() if key not in idle} for run in own]
        for run, mark in zip(own, _setting_marks(settings), strict=True):
            marks[id(run)] = f" {description}{mark}" if len(teams) > 1 else mark
    return [marks[id(run)] for run in runs]


def idle_ablations(runs: Iterable[Labelled]) -> list[str]:
    """A warning for each cell that has another name than an earlier one, but the same resolved settings."""
    first: dict[str, Labelled] = {}
    warnings = []
    for run in {(run.task, run.method): run for run in runs}.values():
        config = run.config
        # A name from Python may stand for any code, so it shows nothing to be equal.
        is_opaque = has_opaque_environment(config)
        if any(origin.startswith(FROM_PYTHON) for origin in config.get("encoders", {}).values()):
            continue
        if "./from Python" in str(config["algorithm"]):
            continue
        code = config["environment"], config["origins"], config.get("encoders", {}), config.get("digests", {})
        resolved = repr([run.task if is_opaque else "", code, task_settings(config), method_settings(config)])
        if (twin := first.setdefault(resolved, run)) is not run:
            warnings.append(
                f"{twin.method} on {twin.task} and {run.method} on {run.task} resolve to the same settings, so the "
                "ablation changes nothing. A preset or a default may have that value already: see their config.toml."
            )
    return warnings


def _environment_versions(runs: Sequence[Labelled]) -> list[str]:
    """A run of format 1 has no digest, and takes that of another run of its file, or of the file as it is now."""
    names = [run.config["environment"] for run in runs]
    digests = [run.config.get("digests", {}).get("environment") for run in runs]
    known = {name: own for name, own in zip(names, digests, strict=True) if own}
    for name in set(names) - known.keys():
        file = split_file(name)[0]
        known[name] = (file and file_digest(file)) or name
    return [f"{own or known[name]} {short_name(name)}" for name, own in zip(names, digests, strict=True)]


def _method_origin(config: Mapping[str, Any]) -> str:
    own = [origin for origin in config["origins"].values() if origin != BUILT_IN]
    return ",".join([*own, *config.get("encoders", {}).values()])


def _method_versions(runs: Sequence[Labelled]) -> list[str]:
    """A run of format 1 records no digest and no encoder, so it joins a later run of its name, if there is one."""

    def version(config: Mapping[str, Any]) -> str:
        entries = config.get("digests", {}).items()
        digests = [own for what, own in entries if what != "environment" and not is_detail(what)]
        return "".join(digests) or _method_origin(config)

    def is_built_in(config: Mapping[str, Any]) -> bool:
        return set(config["origins"].values()) <= {BUILT_IN}

    later = {is_built_in(run.config): version(run.config) for run in runs if "digests" in run.config}
    return [
        version(run.config) if "digests" in run.config else later.get(is_built_in(run.config), version(run.config))
        for run in runs
    ]


def _versions(runs: Sequence[Labelled], codes: Sequence[str], is_of_environment: bool) -> list[str]:
    """For each run, a digest of the identity of its environment or its method. `codes` has the part that all record.

    A run of format 1 or 2 lacks the rest. If its code had a name, it joins the later runs of that code, if they agree.
    """
    details = [
        sorted(
            (what, own)
            for what, own in run.config.get("digests", {}).items()
            if is_detail(what) and (subject_of(what) == "environment") == is_of_environment
        )
        for run in runs
    ]
    versions = []
    for number, (run, code, own) in enumerate(zip(runs, codes, details, strict=True)):
        is_opaque = has_opaque_environment(run.config) if is_of_environment else _has_opaque_method(run.config)
        later = {repr(other) for other, its_code in zip(details, codes, strict=True) if other and its_code == code}
        if any(is_unknown(value) for _, value in own) or (is_opaque and not own):
            versions.append(UNKNOWN_DIGEST + digest(code, own, number))
        else:
            versions.append(digest(code, later.pop() if not own and len(later) == 1 else own))
    return versions


def has_opaque_environment(config: Mapping[str, Any]) -> bool:
    """Whether its name and its stored options leave open what it was."""
    return config["environment"].startswith(FROM_PYTHON) or NOT_STORED in config["env"].values()


def _has_opaque_method(config: Mapping[str, Any]) -> bool:
    names = [*config["origins"].values(), *config.get("encoders", {}).values(), *flattened(config["algo"]).values()]
    return any(str(name).startswith(FROM_PYTHON) for name in names) or "./from Python" in str(config["algorithm"])


def _on_unknown_identity(which: str, versions: Sequence[str], marks: Sequence[str]) -> list[str]:
    if not any(is_unknown(version) and mark for version, mark in zip(versions, marks, strict=True)):
        return []
    return [
        f"Some runs {which} were given Python objects that Covey cannot compare, so they are shown apart. To have "
        "them count as seeds of one result, train them in one study."
    ]


def _code_marks(
    cells: Sequence[Hashable | None], versions: Sequence[str], names: Sequence[str]
) -> tuple[list[str], bool]:
    """What tells apart runs of one label with unlike identities, and whether a cell of a study has several.

    The runs of a cell stay together, because a study refuses a change unless it is told that it does not matter.
    """
    firsts: dict[Hashable, tuple[str, str]] = {}
    taken = [
        firsts.setdefault(cell or number, pair)
        for number, (cell, pair) in enumerate(zip(cells, zip(versions, names, strict=True), strict=True))
    ]
    mixed = any(version != own and not is_unknown(own) for (version, _), own in zip(taken, versions, strict=True))
    name_of = dict(reversed(taken))
    if len(name_of) == 1:
        return [""] * len(cells), mixed
    counts, endings = Counter(name_of.values()), _distinct_endings(name_of.values())
    marks = {
        version: f" version={version[-6:]}" if counts[name] > 1 else f" from {endings[name] or 'Covey'}"
        for version, name in name_of.items()
    }
    return [marks[version] for version, _ in taken], mixed


def _distinct_endings(names: Iterable[str]) -> dict[str, str]:
    """As few of the last parts of each path as tell it from the others."""
    parts = {name: re.split(r"[/\\]", name) for name in names}
    for count in range(1, max(map(len, parts.values()), default=0) + 1):
        endings = {name: without_folders("/".join(own[-count:])) for name, own in parts.items()}
        if len(set(endings.values())) == len(parts):
            return endings
    return {name: f"{without_folders(name)} ({number})" for number, name in enumerate(parts, 1)}


def _setting_marks(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each run, as few of its settings as tell it from the unlike runs."""
    flat = [flattened(own) for own in settings]
    marks = [""] * len(flat)
    for key in dict.fromkeys(key for own in flat for key in own):
        shown = _distinct_texts([own[key] for own in flat if key in own])
        longer = [f"{mark} {key}={next(shown)}" if key in own else mark for mark, own in zip(marks, flat, strict=True)]
        if len(set(longer)) > len(set(marks)):
            marks = longer
    return marks


def _distinct_texts(values: Sequence[Any]) -> Iterator[str]:
    """The values as they are shown in a label, in a form that is long enough to tell unlike ones apart."""

    def exact(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(exact, value))}]"
        if isinstance(value, str) and names_code(value) and split_file(value)[0]:
            return short_name(value)  # the identity tells code apart, wherever it lies
        return repr(int(value) if isinstance(value, float) and value.is_integer() else value)

    short = {exact(value): without_folders(show_setting(value)) for value in values}
    if len(set(short.values())) < len(short):
        short = {text: ending.strip("'") if "/" in text else text for text, ending in _distinct_endings(short).items()}
    return (short[exact(value)] for value in values)


def _grouped(runs: Sequence[Labelled], key: Callable[[Labelled], Any]) -> dict[Any, list[Labelled]]:
    groups: dict[Any, list[Labelled]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups
