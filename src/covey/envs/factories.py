"""From the name of an outside environment to a function that builds it."""

import contextlib
import copy
import functools
import importlib
import inspect
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from types import ModuleType
from typing import Any

from covey.core import VectorEnv
from covey.core.conversion import DottedFloat, Limits, Option, convert
from covey.core.settings import plain_key
from covey.envs.apis.vmas import VMAS, is_vmas
from covey.envs.introspection import is_a
from covey.envs.python_env import instance_index
from covey.errors import InputError, unknown, warn_once
from covey.user_code.loading import import_file, import_module
from covey.user_code.names import (
    SUITES,
    USUAL_FACTORIES,
    absolute_name,
    attribute_of,
    file_of,
    folder_of,
    is_registry_id,
    module_name_of,
)
from covey.user_code.origins import importable_name

_PYTHON_SUITES = ("openspiel", "vmas")  # whose adapters are among the APIs
_REQUIRED = inspect.Parameter.empty
_CONFIG_NAMES = ("config", "env_config", "cfg", "env_cfg", "conf", "config_dict", "env_context", "env_params", "params")


class EnvConfig(dict[str, Any]):
    """The one dict that an RLlib environment is built from, with the attributes that RLlib gives it."""

    remote = False

    def __init__(self, *args: Any, **values: Any) -> None:
        super().__init__(*args, **values)
        self.worker_index, self.vector_index, self.num_workers = instance_index()


@dataclass(frozen=True)
class Factory:
    """A name or a function, and its options. A name is looked up afresh in each process."""

    source: str | Callable[..., Any]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, **more: Any) -> Any:
        options = {**self.options, **more}
        if self.takes_config and more.keys() - {"render_mode"}:
            options = self.spelled(options)
        if name := self._config_name:
            # RLlib always passes a dict, so its environments may use one even where the parameter's default is None.
            default = self._defaults[name]
            is_rllib = isinstance(self.function, type) and is_a(self.function, "MultiAgentEnv")
            config = options.get(name, {} if default is _REQUIRED or (default is None and is_rllib) else default)
            options |= {name: EnvConfig(copy.deepcopy(config))} if type(config) is dict else {}
        if self._is_batched:
            options.setdefault("num_envs", 1)
        _restore_agent_selector()
        try:
            env = self.function(**options)
        except (AttributeError, TypeError) as error:
            if not name or name in options or "NoneType" not in str(error):
                raise
            env = self.function(**options | {name: EnvConfig()})  # it is written for RLlib, but has none of its classes
        return VMAS(env) if is_vmas(env) else env

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "options": self.options}

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """Found once, so that editing the file does not change a run that is under way."""
        return find_function(self.source) if isinstance(self.source, str) else self.source

    @functools.cached_property
    def _defaults(self) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in self.parameters()[0].items()}

    @property
    def _config_name(self) -> str:
        """The first parameter, if it is a dict of settings in RLlib's manner."""
        first = next(iter(self._defaults), "")
        return first if first in _CONFIG_NAMES else ""

    @property
    def takes_config(self) -> bool:
        """Whether all that it takes is such a dict, into which any options then go."""
        return list(self._defaults) == [self._config_name] and not self.parameters()[1]

    @property
    def _is_batched(self) -> bool:
        is_vector_env = isinstance(self.function, type) and issubclass(self.function, VectorEnv)
        return is_vector_env or self._defaults.get("num_envs") is _REQUIRED

    def parameters(self) -> tuple[dict[str, inspect.Parameter], bool]:
        """The options that the function names, and whether it takes others too."""
        function = self.function  # outside the try, since an `InputError` is a `ValueError`
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return {}, True
        named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        return named, any(p.kind is p.VAR_KEYWORD for p in parameters)

    def spelled(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """`options` under the function's own names. If all that it takes is a config dict, they go into that."""
        named, takes_others = self.parameters()
        if self._is_batched and "num_envs" in map(plain_key, options):
            raise InputError("Covey chooses how many environments a batch has. Set that with --algo.num-envs.")
        if self.takes_config:
            name = self._config_name
            loose = {key.replace("-", "_"): value for key, value in options.items() if plain_key(key) != name}
            config: Any = next((value for key, value in options.items() if plain_key(key) == name), {})
            options = {name: {**config, **loose}} if loose and isinstance(config, Mapping) else options
        names = {plain_key(name): name for name in named}
        for key in options:
            if plain_key(key) not in names and not takes_others:
                raise unknown("environment option", key, named)
        spelled = {k if k in named else names.get(plain_key(k), k.replace("-", "_")): v for k, v in options.items()}
        return {key: _like(key, self._defaults.get(key), value) for key, value in spelled.items()}


def _like(name: str, default: Any, value: Any) -> Any:
    """A value from a flag or a file in the type of the option's default, where that is plainly what was meant."""
    if isinstance(value, DottedFloat):
        return convert(Option(name, int if type(default) is int else float, default, "", Limits()), value)
    if isinstance(default, tuple) and isinstance(value, list):
        return tuple(value)
    if type(default) in (bool, int, float) and type(value) is str:
        with contextlib.suppress(InputError):
            return convert(Option(name, type(default), default, "", Limits()), value)
    return value


def lasting_name(source: str | Callable[..., Any]) -> str | None:
    """A name that finds the same factory from another folder or process, if there is one."""
    return absolute_name(source) if isinstance(source, str) else importable_name(source)


def find_module(name: str) -> ModuleType | None:
    """The module or the file in which a name's factory stands, or which registers its id."""
    if is_registry_id(name) and not (name.startswith("gymnasium:") and module_name_of(name)):
        return None
    file = file_of(name)
    return import_file(file) if file else import_module(module_name_of(name), folder_of(name))


def find_function(name: str) -> Callable[..., Any]:
    scheme, _, rest = name.partition(":")
    if (module := find_module(name)) is None or is_registry_id(name):
        return functools.partial(_scheme_function(scheme), rest)
    callables = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
    factory = attribute_of(name) or next((key for key in USUAL_FACTORIES if key in callables), "")
    if not factory:
        raise InputError(f"{name} has no parallel_env() or env(). Name the function that builds it: {name}:FUNCTION.")
    try:
        function: Callable[..., Any] = attrgetter(factory)(module)
    except AttributeError:
        raise unknown(f"factory in {file_of(name) or scheme}", factory, callables) from None
    if not callable(function):
        raise InputError(f"{name} is not a function or a class. Name one that builds a new environment on every call.")
    return function


def _pettingzoo(env_id: str, /, **options: Any) -> Any:
    import pettingzoo

    if not hasattr(pettingzoo, "make"):  # before the registry, an id is a module's path
        return find_function(f"pettingzoo.{env_id.replace('/', '.').replace('-', '_')}")(**options)
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    try:
        return pettingzoo.make("parallel", env_id, **options)
    except PettingZooRegistryError:
        return pettingzoo.make("aec", env_id, **options)


def _gymnasium(env_id: str, /, **options: Any) -> Any:
    import gymnasium

    try:
        # Its checker takes a list of rewards for a fault.
        return gymnasium.make(env_id, **{"disable_env_checker": True, **options})
    except gymnasium.error.UnregisteredEnv as error:
        raise InputError(f"{error} {_advice_on_registering(env_id)}") from error


def _advice_on_registering(env_id: str) -> str:
    package, _, env_id = env_id.rpartition(":")
    registry: Any = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    if spec := getattr(registry, "env_specs", registry).get(env_id):
        entry = spec.entry_point if isinstance(spec.entry_point, str) else importable_name(spec.entry_point)
        options = getattr(spec, "kwargs", None) or getattr(spec, "_kwargs", {})
        words = [entry or "file.py:Class", *(f"--env.{key}={value!r}" for key, value in options.items())]
        words += ["--time-limit", str(spec.max_episode_steps)] if spec.max_episode_steps else []
        return f"It is registered with the old gym. Name its class instead: {shlex.join(words)}"
    if package:
        return f"Importing {package} does not register it. Check the id, or name its class, as package.module:Class."
    return f"If a package registers it, name that too: gymnasium:PACKAGE:{env_id}"


def _scheme_function(scheme: str) -> Callable[..., Any]:
    """Each suite has an adapter of its name, with a function `make`."""
    if scheme not in SUITES:
        return _pettingzoo if scheme == "pettingzoo" else _gymnasium
    package = "apis" if scheme in _PYTHON_SUITES else "suites"
    make: Callable[..., Any] = importlib.import_module(f"covey.envs.{package}.{scheme}").make
    return make


class _SelectorModule(ModuleType):
    def __call__(self, *agents: Any, **named: Any) -> Any:
        warn_once(
            "Since PettingZoo 1.25, agent_selector is a module, and the class is AgentSelector. Covey calls that for "
            "you. To run the environment elsewhere, write: from pettingzoo.utils import AgentSelector"
        )
        return self.AgentSelector(*agents, **named)


def _restore_agent_selector() -> None:
    """`from pettingzoo.utils import agent_selector` used to give a class. Let the module that it gives be called."""
    module = importlib.import_module("pettingzoo.utils.agent_selector")
    if type(module) is ModuleType and hasattr(module, "AgentSelector"):
        module.__class__ = _SelectorModule
