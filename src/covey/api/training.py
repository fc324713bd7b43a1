"""`train` and `resume`."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from covey.api.evaluation import evaluate_random
from covey.api.session import Session
from covey.api.status import Callback
from covey.config.environment_names import EnvLike, stored_environment
from covey.config.layers import SettingsLayer, run_values
from covey.config.plan import Plan, make_plan
from covey.config.stored_options import require_only_secrets, reused_options
from covey.config.teams import Players
from covey.core.algorithm import EncoderFactory
from covey.core.conversion import as_path
from covey.errors import EndlessEpisode
from covey.play.scores import Evaluation
from covey.policies.file import stored_code, stored_code_settings
from covey.policies.trained import load_with_imports
from covey.registry import stored_algorithm_class
from covey.runtime.devices import on_device
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.folder import RunFolder
from covey.storage.migrations import with_later_settings
from covey.storage.named_code import require_trusted_options
from covey.storage.plots import CURVE, adopt_earlier_curve, draw_curve
from covey.training.hosts import is_follower, join_hosts
from covey.training.iteration import Hook
from covey.training.loop import validation_stream
from covey.training.settings import RunSettings
from covey.user_code.loading import load_code
from covey.user_code.trust import honours_trust


@dataclass(frozen=True)
class Run:
    """The result of `train` or `resume`.

    You can pass it wherever the path of a run folder is expected, as in `covey.load(run)`.

    Attributes:
        path: The run folder.
        steps: The number of environment steps that the run has taken.
        evaluation: The evaluation of the last policy. It is None if a callback stopped the run between evaluations. In
            a run on several hosts, only the first host has it.
    """

    path: Path
    steps: int
    evaluation: Evaluation | None = field(repr=False)
    _plan: Plan = field(repr=False)

    @property
    def metrics(self) -> list[dict[str, float]]:
        """The metrics that were logged during training, with one dict for each row of `metrics.jsonl`."""
        return RunFolder(self.path).read_metrics()

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


@honours_trust
def train(
    algo: Players,
    env: EnvLike,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    algo_options: Mapping[str, Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
    encoder: EncoderFactory | str | None = None,
    callbacks: Sequence[Callback] = (),
    hook: Hook | None = None,
    quiet: bool = False,
    trust: bool = False,
    **settings: Any,
) -> Run:
    """Train an algorithm on an environment, and save the run in a folder.

    A setting that you do not pass is taken from `config`, then from the task's preset, and then from the defaults.

    Args:
        algo: The algorithm to train. Give a name such as `"mappo"`, a class of your own as `"file.py:Class"`, or an
            instance with its settings, such as `MAPPO(lr=1e-3)`. To control each team separately, give a mapping from
            each team's name to an algorithm, `"random"`, a script or a saved run.
        env: The environment. Give a name such as `"spread"` or `"file.py:factory"`, a function that builds the
            environment, or a compiled `Env`.
        out: The run folder, which must be new or empty. By default, a new folder is created under `runs/`.
        config: The path of a TOML file of settings, or a mapping with the same contents.
        algo_options: Settings of the algorithm, such as `{"lr": 1e-3}`.
        env_options: Options of a built-in task, or keyword arguments for the function that builds the environment.
        encoder: Your own encoder for the observations, as a class or as `"file.py:Class"`.
        callbacks: Functions that are called with a `Status` each time that a row of metrics is logged.
        hook: A pure JAX function that is called with an `Update` after each update of a team that learns. It returns a
            dict of metrics, which are logged as `hook/NAME`.
        quiet: If true, progress is not printed.
        trust: Allow code that a run names, although you have not named it on this machine.
        **settings: The other flags of `covey train`, such as `steps`, `seed` and `workers`.

    Returns:
        A `Run`, which holds the path of the folder and the final evaluation.
    """
    folder = None if out is None else RunFolder(as_path("out", out))
    stored = SettingsLayer.from_config(config)
    arguments = SettingsLayer(_given(settings), algo_options or {}, env_options or {})
    helps = _join_hosts({**stored.run, **arguments.run})
    if folder and not jax.distributed.is_initialized():  # other hosts can be told of a refusal only once they listen
        folder.require_vacant()
    with covey_jax_settings():
        plan = make_plan(algo, env, stored, arguments, encoder)
        with on_device(plan.settings.device):
            session = Session(plan, callbacks, hook, quiet or helps)
            session.compile()
            if helps:
                return Run(folder.path if folder else Path(), session.follow(), None, plan)
            folder = folder or RunFolder.unused(Path("runs"), plan.title.replace(" on ", "-"))
            with session.closed_if_refused(), folder.locked():
                folder.require_vacant()
                return Run(folder.path, *session.run(folder, False), session.plan)


@honours_trust
def resume(
    run: str | os.PathLike[str],
    *,
    steps: int | str | None = None,
    env: EnvLike | None = None,
    env_options: Mapping[str, Any] | None = None,
    algo_options: Mapping[str, Any] | None = None,
    encoder: EncoderFactory | str | None = None,
    workers: int | None = None,
    device: str | None = None,
    callbacks: Sequence[Callback] = (),
    hook: Hook | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Run:
    """Continue a run from its newest undamaged checkpoint, exactly as if it had not stopped.

    If the run refers to your own code by its file or module, that code is imported. You need `env`, `env_options` and
    `encoder` only for what the run folder does not store: secrets, and Python objects such as a lambda.

    Args:
        run: The run folder.
        steps: A new total budget, which includes the steps already taken. Schedules, such as that of the learning rate,
            are stretched to fit it. By default, the run keeps its budget.
        env: The environment that the run was trained on.
        env_options: The options that the environment was built with.
        algo_options: Any settings of the algorithm that are secrets. The run keeps its other settings.
        encoder: The encoder that the run was trained with.
        workers: The number of processes that step a hosted environment. By default, the run keeps its setting.
        device: Where to compute: `"auto"`, `"cpu"` or `"gpu"`. By default, the run keeps its setting.
        callbacks: As in `train`. A run does not store its callbacks, so pass them again.
        hook: As in `train`. A run does not store its hook, so pass it again.
        quiet: If true, progress is not printed.
        trust: Allow code that a run names, although you have not named it on this machine.

    Returns:
        A `Run`, which holds the path of the folder and the final evaluation.
    """
    folder = RunFolder.existing(Path(run))
    helps = _join_hosts(folder.read_config())
    with covey_jax_settings(), contextlib.nullcontext() if helps else folder.locked():
        settings = {"steps": steps, "workers": workers, "device": device}
        plan = resumed_plan(folder, settings, env, env_options, encoder, algo_options or {})
        with on_device(plan.settings.device):
            session = Session(plan, callbacks, hook, quiet or helps)
            session.compile()
            if helps:
                return Run(folder.path, session.follow(), None, plan)
            adopt_earlier_curve(folder)
            return Run(folder.path, *session.run(folder, True), session.plan)


def resumed_plan(
    folder: RunFolder,
    settings: Mapping[str, Any],
    env: EnvLike | None,
    env_options: Mapping[str, Any] | None,
    encoder: EncoderFactory | str | None,
    secret_settings: Mapping[str, Any],
) -> Plan:
    require_only_secrets(secret_settings)
    config = folder.read_config()
    encoder = load_code(encoder) if isinstance(encoder, str) else encoder
    players = _stored_players(folder, config, encoder)
    require_trusted_options(config["algo"], "algo.", folder.path)
    options = reused_options(
        config["environment"] if env is None else "", config["env"], env_options or {}, folder.path
    )
    arguments = SettingsLayer(_given(settings), secret_settings, options)
    stored = SettingsLayer.from_config(config | {"encoder": ""})  # each player has its own by now
    if env is None:
        env = stored_environment(config["environment"], folder.path, config.get("import_folder", ""))
    plan = make_plan(players, env, stored, arguments, presets=False)
    with_encoder = plan.settings.replace(encoder=config.get("encoder", ""))
    digests = {**config.get("digests", {}), **plan.digests}  # code that is not at hand keeps its record
    return dataclasses.replace(plan, players=config["algorithm"], settings=with_encoder, digests=digests)


@covey_jax_settings()
def summarise(run: Run) -> tuple[dict[str, Evaluation], Path]:
    """Score random play on the episodes of the last evaluation, and draw the learning curve."""
    plan = run._plan
    assert run.evaluation is not None
    episodes, stream = run.evaluation.episodes, validation_stream(plan.settings.seed)
    scores, baselines = {"trained": run.evaluation}, dict.fromkeys(run.evaluation.teams, math.nan)
    with on_device(plan.settings.device), contextlib.suppress(EndlessEpisode):  # random play may never get there
        scores["random play"] = evaluate_random(plan.source, episodes, stream, plan.evaluation_assignment)
        baselines = {side: found.mean for side, found in scores["random play"].teams.items()}
    return scores, draw_curve(run.path / CURVE, run.metrics, plan.title, baselines)


def _stored_players(folder: RunFolder, config: Mapping[str, Any], encoder: Any) -> Any:
    """Who plays, as `train` takes it. Each algorithm has the user's code, and gets the rest from the config."""

    def player(team: str, name: str) -> Any:
        if not (origin := config["origins"].get(team)):
            # A frozen team. The run's own policy file holds a copy of it, once there is one.
            return load_with_imports(folder.path, encoder) if folder.policy_path().exists() else Path(name)
        kind = stored_algorithm_class(name, origin, folder.path)
        stored = config["algo"].get(team, {}) if isinstance(config["algorithm"], dict) else config["algo"]
        code = stored_code_settings(kind, kind.spelled(with_later_settings(kind, stored)), folder.path)
        encoders = config.get("encoders", {})  # format 1 has no such record
        own = encoders.get(team) if isinstance(config["algorithm"], dict) else next(iter(encoders.values()), None)
        if own:
            return kind(**code, encoder=encoder or stored_code(own, "encoder", folder.path))
        return kind(**code, encoder=None if encoders else encoder)

    players = config["algorithm"]
    if isinstance(players, dict):
        return {team: player(team, name) for team, name in players.items()}
    return player("all", players)


def _join_hosts(settings: Mapping[str, Any]) -> bool:
    """Gives whether this process is to help another host, which has the folder."""
    devices = RunSettings(devices=settings.get("devices", 1)).devices
    join_hosts(devices)
    return is_follower(devices)


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return run_values({name: value for name, value in settings.items() if value is not None})
