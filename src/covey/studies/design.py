"""From algorithms × environments × seeds × grids to the cells of a study, each checked as far as is quick."""

import dataclasses
import itertools
import json
import math
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from covey.config.environments.building import make_task
from covey.config.environments.names import EnvLike, EnvReference, short_name
from covey.config.settings.layers import SettingsLayer, run_values
from covey.config.teams import Players, by_side, by_team, is_saved
from covey.core.algorithm import Algorithm, EncoderFactory
from covey.core.conversion import as_count
from covey.core.limits import MOST_RUNS, MOST_SEEDS, require_at_most
from covey.core.settings import plain_key
from covey.envs.factories import Factory
from covey.errors import InputError, unknown
from covey.play.rules import Rule
from covey.policies.trained import TrainedPolicy
from covey.privacy.redaction import SECRET, map_texts, without_secrets
from covey.registry import algorithm_class, task_class
from covey.storage.folder import find_policy
from covey.studies.grids import flattened, show_setting, values_to_try, with_dotted
from covey.training.settings import RunSettings
from covey.user_code.names import CodeName, names_code
from covey.user_code.origins import importable_name, is_built_in

_DESIGN_KEYS = ("algos", "envs", "seeds", "grid")
_SEEDS = 5
WITHOUT_EFFECT = ("workers", "worker_timeout", "device", "checkpoint_every", "tensorboard", "wandb")
_LONGEST_FOLDER_NAME = 80


@dataclasses.dataclass(frozen=True)
class Cell:
    """One run of a study."""

    task: str
    method: str
    seed: int
    algo: Players
    env: EnvLike
    config: dict[str, Any]
    encoder: EncoderFactory | None = None  # one that is given by name is a setting in `config`

    @property
    def folder(self) -> str:
        """Its folder, within the study's."""
        return f"{folder_name(self.task)}/{folder_name(self.method)}/seed-{self.seed}"

    @property
    def learns(self) -> bool:
        """If not, as with a rule or random play, it is only scored."""
        return any(kind.learns for kind in _classes(self.algo))

    @property
    def typed_settings(self) -> dict[str, dict[str, Any]]:
        """The settings of the algorithms that were given as instances, by team."""
        return {team: player.given() for team, player in by_team(self.algo).items() if isinstance(player, Algorithm)}

    @property
    def code_settings(self) -> dict[str, str]:
        """Those of its settings that name code of the user's, such as an encoder or a network, by their dotted keys."""
        settings = {"encoder": self.config.get("encoder"), "algo": self.config["algo"], "team": self.typed_settings}
        settings |= {name: self.config.get(name) for name in ("init", "baseline")}
        return {key: value for key, value in flattened(settings).items() if names_code(value)}

    def varied(self, seed: int, config: Mapping[str, Any], **labels: Any) -> "Cell":
        """The same algorithm on the same environment, with this seed and these settings."""
        return dataclasses.replace(self, seed=seed, config={**config, "seed": seed}, **labels)

    def record(self) -> dict[str, Any]:
        """Its labels, and all that was asked for that can affect its result."""
        request = {key: value for key, value in self.config.items() if key not in WITHOUT_EFFECT}
        request["algorithm"] = {team: _player_label(player) for team, player in by_team(self.algo).items()}
        # The user's code is recorded without its folder, so that a project can move. Its digest tells it apart.
        request = map_texts(lambda text: short_name(text) if isinstance(text, CodeName) else text, request)
        stored = json.loads(json.dumps(without_secrets(request), default=lambda value: type(value).__name__))
        return {"task": self.task, "method": self.method, "seed": self.seed, "request": stored}


# One algorithm on one environment, with its grid and its seeds. Its cells can be counted before they are made.
_Block: TypeAlias = tuple[Cell, dict[str, list[Any]], list[int]]


class _KnownSettings(NamedTuple):
    """The settings that an algorithm or an environment has."""

    names: dict[str, Any]  # each with its type, if that is known
    others: bool = False

    def __call__(self, key: str) -> bool:
        return self.others or plain_key(key).partition(".")[0] in self.names


def make_cells(design: Mapping[str, Any], encoder: EncoderFactory | str | None = None) -> list[Cell]:
    """`design` is a config with algos, envs, seeds and a grid, or with parts that each add to those."""
    common = dict(design)
    if isinstance(encoder, str):  # each run imports it for itself
        common["encoder"], encoder = encoder, None
    parts, designs = common.pop("part", [{}]), []
    if not isinstance(parts, list) or not all(isinstance(part, Mapping) for part in parts):
        raise InputError("Each part of a study starts with a line [[part]], in double brackets.")
    for part in map(dict, parts):
        # A part's own settings are a grid of one value, so that they show in its labels.
        own = flattened({table: part.pop(table) for table in ("algo", "env") if table in part})
        grid = flattened(common.get("grid", {})) | {key: [value] for key, value in own.items()}
        designs.append(common | part | {"grid": grid | flattened(part.get("grid", {}))})
    classes = {kind for each in designs for algo in _listed(each.get("algos") or ()) for kind in _classes(algo)}
    namesakes = [kind for kind in classes if any(other is not kind and other.name == kind.name for other in classes)]
    blocks = [block for each in designs for block in _blocks(each, namesakes, encoder)]
    count = sum(len(seeds) * math.prod(map(len, axes.values())) for _, axes, seeds in blocks)
    require_at_most("The number of runs", count, MOST_RUNS, "Use fewer seeds, or fewer values in the grid.")
    cells: dict[str, Cell] = {}
    for cell in (cell for block in blocks for cell in _expanded(*block)):
        first = cells.setdefault(cell.folder.lower(), cell)
        if (_classes(first.algo), first.code_settings) != (_classes(cell.algo), cell.code_settings):
            raise InputError(f"{cell.method} comes twice, from files of one name in two folders. Rename one.")
        if first.record() != cell.record():
            raise InputError(f"{cell.method} on {cell.task} comes twice, with unlike settings. Put those in a grid.")
        if repr(first.config) != repr(cell.config) and without_secrets(cell.config) is not cell.config:
            raise InputError(
                f"Two runs of {cell.method} on {cell.task} differ only in a secret, which no label or file may "
                "show. Give the secret one value, or tell the runs apart by another option."
            )
    return sorted(cells.values(), key=lambda cell: cell.seed)  # so that a study cut short has every method


def _blocks(design: Mapping[str, Any], namesakes: Collection[type], encoder: EncoderFactory | None) -> Iterator[_Block]:
    """`namesakes` are the study's classes of algorithms that share their name with another."""
    if missing := [key for key in ("algos", "envs") if not design.get(key)]:
        raise InputError(f"A study needs {missing[0]}, as in: covey study --algos mappo qmix --envs spread --out DIR")
    base, grid = SettingsLayer.from_config({k: v for k, v in design.items() if k not in _DESIGN_KEYS}), design["grid"]
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"The grid's {key} must be a list of values to try, not {values!r}.")
    if "seed" in grid:
        raise InputError("Seeds are not a grid's. Give their number as seeds, and the first as seed.")
    algos = _labelled(design["algos"], lambda algo: _method_label(algo, namesakes))
    envs = _labelled(design["envs"], lambda env: EnvReference.of(env).label)
    base.note_unused_names(list(algos), list(envs))
    known = {
        "algo": {label: _algorithm_settings(algo) for label, algo in algos.items()},
        "env": {label: _environment_settings(env) for label, env in envs.items()},
    }
    for group, each in known.items():
        varied = [key.partition(".")[2] for key in grid if key.startswith(f"{group}.")]
        for key in [*getattr(base, group), *varied]:
            if not any(has(key) for has in each.values()):
                raise unknown(f"{group} setting", key, sorted({name for has in each.values() for name in has.names}))
    seeds = _seeds(design.get("seeds", _SEEDS), RunSettings(**base.run).seed)
    for (task, env), (method, algo) in itertools.product(envs.items(), algos.items()):
        own = {"algo": known["algo"][method], "env": known["env"][task]}
        fixed = {group: {k: v for k, v in getattr(base, group).items() if has(k)} for group, has in own.items()}
        axes = {}
        for key, values in grid.items():
            group, _, name = key.partition(".")
            if group not in own:
                option = RunSettings.options().get(plain_key(key))
                axes[key] = values_to_try(key, values, option and option.type)
            elif own[group](name):
                axes[key] = values_to_try(key, values, own[group].names.get(plain_key(name.rpartition(".")[2])))
        yield Cell(task, method, seeds[0], algo, env, {**base.run, **fixed}, encoder), axes, seeds


def _expanded(base: Cell, axes: Mapping[str, Sequence[Any]], seeds: Sequence[int]) -> Iterator[Cell]:
    for values in itertools.product(*axes.values()):
        config = _checked(base.algo, base.env, with_dotted(base.config, dict(zip(axes, values, strict=True))))
        settled = {plain_key(key): value for key, value in flattened(without_secrets(config)).items()}
        labels = {"task": base.task, "method": base.method}
        for key in axes:
            if (value := settled.get(plain_key(key), SECRET)) != SECRET:
                name = key.removeprefix("algo.").removeprefix("env.")
                labels["task" if key.startswith("env.") else "method"] += f" {name}={show_setting(value)}"
        yield from (base.varied(seed, config, **labels) for seed in seeds)


def _checked(algo: Players, env: EnvLike, config: dict[str, Any]) -> dict[str, Any]:
    """The config with each value in its setting's own type, so that 1e-3 and 0.001 are one request."""
    algo_values, env_values = config.pop("algo"), config.pop("env")
    run = RunSettings(**run_values(config)).given()
    if by_side(algo) is None and not is_saved(algo) and not Rule.of(algo):  # type: ignore[arg-type]
        kind = algorithm_kind(algo)
        algo_values = kind(**kind.spelled(algo_values)).given()
    if isinstance(env, str) and EnvReference.of(env).kind == "task":
        env_values = make_task(env, env_values).given()
    return run | {"algo": algo_values, "env": env_values}


def _seeds(seeds: Any, first: int) -> list[int]:
    if isinstance(seeds, Sequence) and not isinstance(seeds, str) and seeds:
        require_at_most("The number of seeds", len(seeds), MOST_SEEDS, "Give fewer.")
        return [RunSettings(seed=seed).seed for seed in seeds]
    return list(range(first, first + as_count("seeds", seeds, high=MOST_SEEDS)))


def _labelled(things: Any, label: Callable[[Any], str]) -> dict[str, Any]:
    if isinstance(things, Mapping):
        return {str(name): thing for name, thing in things.items()}
    things = _listed(things)
    labels = [label(thing) for thing in things]
    named = {
        str(t) if labels.count(n) > 1 and isinstance(t, str) else n: t for n, t in zip(labels, things, strict=True)
    }
    if len(named) < len(things):
        raise InputError(f"Two of {', '.join(labels)} have one name. Leave one out, or give a dict of them by name.")
    return named


def _listed(things: Any) -> list[Any]:
    """A study's algorithms or environments, from a list, a dict by label, or names with commas between them."""
    if isinstance(things, Mapping):
        return list(things.values())
    found: list[Any] = []
    for thing in things if isinstance(things, list | tuple) else [things]:
        found += thing.split(",") if isinstance(thing, str) and re.fullmatch(r"[\w-]+(,[\w-]+)+", thing) else [thing]
    return found


def _classes(algo: Players) -> list[Any]:
    return [algorithm_kind(player) for player in by_team(algo).values() if not is_saved(player)]


def _method_label(algo: Players, namesakes: Collection[type]) -> str:
    if (sides := by_side(algo)) is None:
        return _player_label(algo, namesakes)
    return ",".join(f"{side}={_player_label(player, namesakes)}" for side, player in sides.items())


def _player_label(player: Any, namesakes: Collection[type] = ()) -> str:
    if is_saved(player):
        return os.fspath(player) if isinstance(player, str | os.PathLike) else "policy"
    if rule := Rule.of(player):
        return short_name(str(rule.code))
    kind, given = algorithm_kind(player), without_secrets(player.given()) if isinstance(player, Algorithm) else {}
    name = kind.name
    if kind in namesakes and not is_built_in(kind):
        name = short_name(importable_name(kind) or f"{kind.name} from Python")
    return name + "".join(f" {key}={show_setting(value)}" for key, value in given.items() if key != "encoder")


def algorithm_kind(player: Any) -> type[Algorithm[Any]]:
    if Rule.of(player):
        return Rule
    if isinstance(player, str):
        return algorithm_class(player)
    return player if isinstance(player, type) else type(player)


def _algorithm_settings(algo: Players) -> _KnownSettings:
    names: dict[str, Any] = dict.fromkeys(map(plain_key, by_side(algo) or ()))
    for player in by_team(algo).values():
        if not is_saved(player):
            names |= {plain_key(name): option.type for name, option in algorithm_kind(player).options().items()}
        elif isinstance(player, str | os.PathLike):
            find_policy(os.fspath(player))
        elif not isinstance(player, TrainedPolicy):
            raise InputError(f"algos must be names of algorithms, and {player!r:.60} is not one.")
    return _KnownSettings(names)


def _environment_settings(env: EnvLike) -> _KnownSettings:
    reference = EnvReference.of(env)
    if reference.kind == "factory":
        named, others = Factory(reference.given).parameters()
        return _KnownSettings({plain_key(name): type(parameter.default) for name, parameter in named.items()}, others)
    options = task_class(reference.name).options() if reference.kind == "task" else {}
    return _KnownSettings({plain_key(name): option.type for name, option in options.items()}, reference.kind != "task")


def folder_name(label: str) -> str:
    """A folder's name for a label. Different labels get different names."""
    name = label.replace(" ", ",")
    if re.fullmatch(rf"\w[\w.,=+-]{{0,{_LONGEST_FOLDER_NAME}}}", name, re.ASCII):
        return name
    readable = re.sub(r"[^\w.,=+-]+", "-", name, flags=re.ASCII).strip("-.")[:_LONGEST_FOLDER_NAME]
    return f"{readable}-{zlib.crc32(label.encode()) % 16**4:04x}".lstrip("-")
