"""Which runs of a report belong together, and the names that tell the others apart."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeVar

from covey.config.environments.names import short_name
from covey.config.environments.source import NOT_STORED, with_later_options
from covey.config.identity import is_detail, is_unknown, subject_of
from covey.config.settings.layers import RECORDS
from covey.config.settings.sources import TASK, ResolvedSetting, recorded_setting
from covey.envs.spaces.mapping import Adapter
from covey.privacy.redaction import for_sharing, without_folders, without_secrets
from covey.registry import built_in_algorithm
from covey.storage.migrations import migrate_policy, with_later_settings
from covey.studies.design import WITHOUT_EFFECT
from covey.studies.grids import flattened, show_setting
from covey.training.settings import RunSettings
from covey.user_code.fingerprints import UNKNOWN_DIGEST, digest, file_digest
from covey.user_code.names import names_code, split_file
from covey.user_code.origins import BUILT_IN, FROM_PYTHON

_NOT_THE_METHOD = (*WITHOUT_EFFECT, *RECORDS, "seed", "env", "algo", "keep_at", "watch_every", "allow_other_env")
_ONLY_THE_CURVE = ("report_every", "eval_every", "eval_episodes", "final_episodes")
_LOADED = "./from Python"  # how a config names a policy that was given as an object
Run = TypeVar("Run", bound="Labelled")


@dataclass(eq=False)
class Labelled:
    """A run, with the names of its task and its method, and its settings in a form in which they can be compared."""

    config: dict[str, Any]
    task: str = ""
    method: str = ""
    study: Path | None = None  # which gives both names
    # What came of each setting that matters only on some tasks, if that is known.
    effects: dict[str, Any] = field(default_factory=dict, kw_only=True)

    @property
    def teams(self) -> str:
        return "with a team for each side" if isinstance(self.config["algorithm"], dict) else "as one team"

    def task_settings(self) -> dict[str, Any]:
        options = with_later_options(self.config["environment"], self.config["env"])
        return {**dict(sorted(options.items())), "time_limit": self.config.get("time_limit", 0)}

    def method_settings(self) -> dict[str, Any]:
        """The run's own come before the algorithm's, since some of those, like replay's size, follow from them."""
        found = {"algorithm": self.config["algorithm"]}
        for start, values in self._settings_by_table().items():
            found |= {start.removeprefix("algo.") + name: value for name, value in values.items()}
        return found | {"chooses_sampling": self.config.get("chooses_sampling", False)}

    def settings_by_name(self) -> dict[str, list[ResolvedSetting]]:
        """Each setting that can affect training, with its source, once for each team that has it.

        A run of format 1 or 2 did not record its sources, and all of its settings count as defaults.
        """
        found: dict[str, list[ResolvedSetting]] = {}
        for start, values in self._settings_by_table().items():
            for name, value in values.items():
                setting = recorded_setting({"sources": {}, **self.config}, start + name, value, default=value)
                found.setdefault(name, []).append(setting)
        return found

    def _settings_by_table(self) -> dict[str, dict[str, Any]]:
        """By the start of their dotted names. Those of a user's class stay as stored, since it is not imported."""
        config, players = self.config, self.config["algorithm"]
        run = config | with_later_settings(RunSettings, config)
        tables = {"": {name: x for name, x in run.items() if name not in (*_NOT_THE_METHOD, *_ONLY_THE_CURVE)}}
        for team, stored in config["algo"].items() if isinstance(players, dict) else [("all", config["algo"])]:
            start, player = (f"algo.{team}.", players[team]) if isinstance(players, dict) else ("algo.", players)
            kind = built_in_algorithm(player) if config["origins"].get(team) == BUILT_IN else None
            values = with_later_settings(kind, stored) if kind else stored
            tables[start] = {name: values[name] for name in (*stored, *values) if name in values}  # in the stored order
        return tables


def effects_of(policy: Mapping[str, Any]) -> dict[str, Any]:
    """What a policy file shows of each setting that changes the spaces of some tasks, and does nothing on others."""
    about = migrate_policy(dict(policy))
    adapter = Adapter.from_json(about["adapter"])
    return {
        "state_entry": adapter.state_entry,
        "join_states": adapter.spec.state,
        "split_agents": adapter.joint is not None,
        "observe_seat": any(team["trained_as"]["env"].get("observes_seat") for team in about["teams"]),
    }


def grouped(runs: Iterable[Run], *attributes: str) -> dict[Any, list[Run]]:
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(attrgetter(*attributes)(run), []).append(run)
    return groups


def assign_labels(runs: Sequence[Labelled]) -> list[str]:
    """Name the runs that are outside a study, and tell all apart by whatever else differs. Gives warnings.

    No label holds a secret or a local path, although the config of an earlier release's run may.
    """
    cells, warnings = {run: (run.study, run.task, run.method) for run in runs if run.study}, list[str]()
    for run in runs:
        run.config = run.config | {table: without_secrets(run.config[table]) for table in ("env", "algo")}
        players = run.config["algorithm"]
        if isinstance(players, dict):
            players = ",".join(f"{side}={Path(name).parent.name or name}" for side, name in players.items())
        run.task, run.method = for_sharing([run.task or short_name(run.config["environment"]), run.method or players])
    tasks = {run: cell[:2] for run, cell in cells.items()}
    for group in grouped(runs, "task").values():
        warnings += _mark_identities(group, "task", tasks)
    for group in grouped(runs, "task").values():
        for run, mark in zip(group, _setting_marks([run.task_settings() for run in group]), strict=True):
            run.task += mark
    for group in grouped(runs, "task", "method").values():
        warnings += _mark_identities(group, "method", cells)
    for group in grouped(runs, "task", "method").values():
        peers = _peers(group)
        warnings += [*_on_revised_profiles(group, peers), *unlike_seeds(group)]
        for run, mark in zip(group, _method_marks(peers), strict=True):
            run.method += mark
    return warnings


def unlike_seeds(runs: Sequence[Labelled]) -> Iterator[str]:
    """A warning for each cell of a study whose seeds a report shows apart, as after a change of Covey's defaults."""
    for (study, task, method), seeds in grouped(runs, "study", "task", "method").items():
        if study and len(set(_method_marks(peers := _peers(seeds)))) > 1:
            what = "teams" if len(grouped(peers, "teams")) > 1 else "settings"
            yield (
                f"The seeds of {method} on {task} did not all train with the same {what}, so a report shows them "
                "apart. To train them all alike, give the study another --out."
            )


def idle_ablations(runs: Iterable[Labelled], seen: dict[str, Labelled]) -> Iterator[str]:
    """A warning for each run with another name than one in `seen` but the same settings. The others join `seen`."""
    for run in runs:
        config, encoders = run.config, run.config.get("encoders", {})
        # A name from Python may stand for any code, so it shows nothing to be equal.
        if any(name.startswith(FROM_PYTHON) for name in encoders.values()) or _LOADED in str(config["algorithm"]):
            continue
        task = run.task if has_opaque_environment(config) else ""
        code = config["environment"], config["origins"], encoders, config.get("digests", {})
        twin = seen.setdefault(repr([task, code, run.task_settings(), run.method_settings()]), run)
        if (twin.task, twin.method) != (run.task, run.method):
            yield (
                f"{twin.method} on {twin.task} and {run.method} on {run.task} resolve to the same settings, so the "
                "ablation changes nothing. A preset or a default may have that value already: see their config.toml."
            )


def has_opaque_environment(config: Mapping[str, Any]) -> bool:
    """Whether its name and its stored options leave open what it was."""
    return config["environment"].startswith(FROM_PYTHON) or NOT_STORED in config["env"].values()


def _mark_identities(
    runs: Sequence[Labelled], label: Literal["task", "method"], cells: Mapping[Labelled, Hashable]
) -> list[str]:
    """Add to this label of the runs what tells apart those with unlike identities. Gives warnings.

    The runs of a cell stay together, because a study refuses a change unless it is told that it does not matter.
    """
    which, is_task = (f"on {runs[0].task}", True) if label == "task" else (f"of {runs[0].method}", False)
    versions, firsts = _versions(runs, is_task), dict[Hashable, Labelled]()
    leaders = {run: firsts.setdefault(cells.get(run, run), run) for run in runs}
    is_mixed = any(versions[run] != versions[leaders[run]] and not is_unknown(versions[run]) for run in runs)
    warnings = [f"The runs {which} were not all trained with the same version of its code."] if is_mixed else []
    names = {versions[run]: _origin(run.config, is_task) for run in reversed(firsts.values())}
    if len(names) == 1:
        return warnings
    if any(map(is_unknown, versions.values())):
        warnings.append(
            f"Some runs {which} were given Python objects that Covey cannot compare, so they are shown apart. To have "
            "them count as seeds of one result, train them in one study."
        )
    counts, endings = Counter(names.values()), _distinct_endings(names.values())
    for run in runs:
        name = names[version := versions[leaders[run]]]
        mark = f" version={version[-6:]}" if counts[name] > 1 else f" from {endings[name] or 'Covey'}"
        setattr(run, label, getattr(run, label) + mark)
    return warnings


def _origin(config: Mapping[str, Any], is_task: bool) -> str:
    """The name of the environment, or those of the user's own code in the method."""
    own = [origin for origin in config["origins"].values() if origin != BUILT_IN]
    return str(config["environment"]) if is_task else ",".join([*own, *config.get("encoders", {}).values()])


def _versions(runs: Sequence[Labelled], is_task: bool) -> dict[Labelled, str]:
    """For each run, a digest of the identity of its environment or its method.

    A run of format 1 or 2 records only the code. If that had a name, it joins the later runs of it, if they agree.
    """
    codes, details, versions = _environment_codes(runs) if is_task else _method_codes(runs), {}, {}
    for run in runs:
        entries = (entry for entry in sorted(run.config.get("digests", {}).items()) if is_detail(entry[0]))
        details[run] = [(what, own) for what, own in entries if (subject_of(what) == "environment") == is_task]
    for number, (run, own) in enumerate(details.items()):
        is_opaque = has_opaque_environment(run.config) if is_task else _has_opaque_method(run.config)
        if any(is_unknown(value) for _, value in own) or (is_opaque and not own):
            versions[run] = UNKNOWN_DIGEST + digest(codes[run], own, number)
        else:
            later = {repr(details[other]) for other in runs if details[other] and codes[other] == codes[run]}
            versions[run] = digest(codes[run], later.pop() if not own and len(later) == 1 else own)
    return versions


def _environment_codes(runs: Sequence[Labelled]) -> dict[Labelled, str]:
    """A run of format 1 has no digest, and takes that of another run of its file, or of the file as it is now."""
    found = {run: (run.config["environment"], run.config.get("digests", {}).get("environment")) for run in runs}
    known = {name: own for name, own in found.values() if own}
    for name in {name for name, _ in found.values()} - known.keys():
        file = split_file(name)[0]
        known[name] = (file and file_digest(file)) or name
    return {run: f"{own or known[name]} {short_name(name)}" for run, (name, own) in found.items()}


def _method_codes(runs: Sequence[Labelled]) -> dict[Labelled, str]:
    """A run of format 1 records no digest and no encoder, so it joins a later run of its name, if there is one."""
    codes, is_built_in = {}, {run: set(run.config["origins"].values()) <= {BUILT_IN} for run in runs}
    for run in runs:
        entries = run.config.get("digests", {}).items()
        digests = [own for what, own in entries if what != "environment" and not is_detail(what)]
        codes[run] = "".join(digests) or _origin(run.config, is_task=False)
    later = {is_built_in[run]: code for run, code in codes.items() if "digests" in run.config}
    return {run: code if "digests" in run.config else later.get(is_built_in[run], code) for run, code in codes.items()}


def _has_opaque_method(config: Mapping[str, Any]) -> bool:
    names = [*config["origins"].values(), *config.get("encoders", {}).values(), *flattened(config["algo"]).values()]
    return any(str(name).startswith(FROM_PYTHON) for name in names) or _LOADED in str(config["algorithm"])


def _peers(runs: Sequence[Labelled]) -> list[Labelled]:
    """For each run, the one under whose settings it counts. That is itself, unless play revised its task's profile."""
    firsts: dict[Path | None, Labelled] = {}
    return [
        first if run.study and _differ_by_play(run, first := firsts.setdefault(run.study, run)) else run for run in runs
    ]


def _differ_by_play(run: Labelled, other: Labelled) -> bool:
    """Whether their profiles differ, and their settings only in what follows from the profile."""
    if "sources" not in run.config or "sources" not in other.config or run.config["profile"] == other.config["profile"]:
        return False
    ours, theirs = run.settings_by_name(), other.settings_by_name()
    for name in ours.keys() & theirs.keys() - {"gamma"}:
        values = [{repr(setting.value) for setting in own[name]} for own in (ours, theirs)]
        if values[0] != values[1] and all(setting.source != TASK for setting in ours[name] + theirs[name]):
            return False
    return True


def _on_revised_profiles(runs: Sequence[Labelled], peers: Sequence[Labelled]) -> Iterator[str]:
    """A warning if any run counts under the settings of its peer, although it trained in another way."""

    def training(run: Labelled) -> dict[str, Any]:
        discounts = {value for key, value in flattened(run.config["algo"]).items() if key.split(".")[-1] == "gamma"}
        keeps_dead = run.config.get("profile", {}).get("keeps_dead")
        return {"teams": run.teams, "discount": discounts, "rewards for agents that have left": keeps_dead}

    pairs = [(training(run), training(peer)) for run, peer in zip(runs, peers, strict=True) if run is not peer]
    if unlike := dict.fromkeys(what for own, other in pairs for what in own if own[what] != other[what]):
        yield (
            f"The seeds of {runs[0].method} on {runs[0].task} differ in their {' and their '.join(unlike)}, because "
            "play revised the task's profile in some of them. They count as one result. See each seed's config.toml."
        )


def _method_marks(runs: Sequence[Labelled]) -> list[str]:
    """What tells apart runs of one name: their teams, and then the settings that made a difference to them."""
    idle = {name for name, effect in runs[0].effects.items() if all(run.effects.get(name) == effect for run in runs)}
    teams, marks = grouped(runs, "teams"), {}
    for description, own in teams.items():
        settings = [{key: x for key, x in run.method_settings().items() if key not in idle} for run in own]
        for run, mark in zip(own, _setting_marks(settings), strict=True):
            marks[run] = f" {description}{mark}" if len(teams) > 1 else mark
    return [marks[run] for run in runs]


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


def _distinct_endings(names: Iterable[str]) -> dict[str, str]:
    """As few of the last parts of each path as tell it from the others."""
    parts = {name: re.split(r"[/\\]", name) for name in names}
    for count in range(1, max(map(len, parts.values()), default=0) + 1):
        endings = {name: without_folders("/".join(own[-count:])) for name, own in parts.items()}
        if len(set(endings.values())) == len(parts):
            return endings
    return {name: f"{without_folders(name)} ({number})" for number, name in enumerate(parts, 1)}
