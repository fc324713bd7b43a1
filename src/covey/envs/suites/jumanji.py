"""Jumanji's multi-agent tasks, as an `Env`."""

import dataclasses
import warnings
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from covey.core import Action, ActionSpec, TimeStep
from covey.envs.apis.game import numbered_agents
from covey.envs.introspection import is_a
from covey.envs.spaces.descriptions import describe_action
from covey.envs.suites.base import SuiteEnv, SuiteRequest, copy_with, describe_shapes
from covey.errors import InputError, import_extra, unknown
from covey.user_code.loading import import_module

_VIEW_RADIUS = 4  # of the window that an agent gets of a grid that all share
_FIGURE_INCHES = (5.0, 5.0)
_WRAPPERS = ("AutoResetWrapper", "VmapAutoResetWrapper", "VmapWrapper")  # they only reset and batch
# Each task's package, its generator, and the generator's options as in the registered task.
_TASKS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "RobotWarehouse": (
        "robot_warehouse",
        "RandomGenerator",
        dict(shelf_rows=2, shelf_columns=3, column_height=8, num_agents=4, sensor_range=1, request_queue_size=8),  # noqa: C408
    ),
    "LevelBasedForaging": (
        "lbf",
        "RandomGenerator",
        {"grid_size": 8, "fov": 8, "num_agents": 2, "num_food": 2, "max_agent_level": 2, "force_coop": True},
    ),
    "Connector": ("connector", "RandomWalkGenerator", {"grid_size": 10, "num_agents": 10}),
    "Cleaner": ("cleaner", "RandomGenerator", {"num_rows": 10, "num_cols": 10, "num_agents": 3}),
}


def make(env_id: str, /, **options: Any) -> Any:
    """The id's version may be left out. The options of the task's generator are taken along with its own."""
    jumanji = import_extra("jumanji", "jumanji")
    ids = {each.partition("-")[0]: each for each in sorted(jumanji.registered_environments())}
    name = env_id.partition("-")[0]
    if name not in _TASKS or env_id not in (name, ids[name]):
        raise unknown("multi-agent task of Jumanji's", env_id, [ids[name] for name in _TASKS])
    package, generator, defaults = _TASKS[name]
    if given := {key: options.pop(key) for key in defaults if key in options}:
        generators = import_module(f"jumanji.environments.routing.{package}.generator")
        whole_field = {"fov": given["grid_size"]} if "fov" in defaults and "grid_size" in given else {}
        options["generator"] = getattr(generators, generator)(**defaults | whole_field | given)
    return jumanji.make(ids[name], **options)


def is_jumanji(env: Any) -> bool:
    return any(base.__module__ == "jumanji.env" for base in type(env).__mro__)


class JumanjiEnv(SuiteEnv):
    """The agents are `agent_0` and so on, and the task's extras are reported."""

    kind = "Jumanji"

    def __init__(self, env: Any, request: SuiteRequest) -> None:
        self._env = env = _unwrapped(env)
        state, step = jax.eval_shape(env.reset, jax.random.key(0))
        masks = getattr(step.observation, "action_mask", None)
        if masks is None or not hasattr(env, "num_agents") or masks.shape[:-1] != (env.num_agents,):
            raise InputError(
                f"Of Jumanji's tasks, Covey plays {', '.join(_TASKS)}, and those that are built like them."
            )
        actions = jax.ShapeDtypeStruct((env.num_agents,), jnp.int32)
        jax.eval_shape(_unwrapped(env, reset=self._refuse_reset).step, state, actions)
        view = jax.eval_shape(lambda observation: agent_views(observation)[0], step.observation)
        pair = describe_shapes(view), describe_action(ActionSpec(masks.shape[1:]))
        super().__init__(dict.fromkeys(numbered_agents(env.num_agents), pair), request)
        self._report([name for name, value in (step.extras or {}).items() if getattr(value, "shape", None) == ()])
        self.adapter = dataclasses.replace(self.adapter, suite="jumanji")
        self._tells_time_limits = is_a(env.unwrapped, "LevelBasedForaging", "Connector")

    def reset(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        return self._observed(*self._env.reset(key))

    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        inner, step = self._env.step(state[0], actions.discrete[:, 0])
        return self._observed(inner, step, self._next_totals(state[1], step.extras or {}))

    def is_time_limit(self, state: Any, time: Array) -> Array | bool:
        limit = getattr(self._env, "time_limit", None)
        return False if self._tells_time_limits or limit is None else time >= limit

    def render(self, state: Any) -> NDArray[np.uint8]:
        viewer = self._env._viewer  # it is built to open a window, and has no public way to be told otherwise
        viewer._display, viewer.figure_size = viewer._display_rgb_array, _FIGURE_INCHES
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # that the figure cannot be shown
            return np.array(self._env.render(jax.tree.map(jnp.asarray, state[0])))[..., :3]

    def _observed(self, inner: Any, step: Any, totals: Any = None) -> tuple[Any, TimeStep]:
        goes_on, seen = jnp.any(step.discount > 0), dict(zip(self._ids, agent_views(step.observation), strict=True))
        endings = {"terminal": step.last() & ~goes_on, "truncated": step.last() & goes_on}
        return self._result(inner, totals, seen, reward=step.reward, mask=step.observation.action_mask, **endings)

    def _refuse_reset(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"The step() of {type(self._env).__name__} resets the environment, but Covey needs each episode's last "
            "observation. Pass the environment without the wrapper or the code that resets it."
        )


def _unwrapped(env: Any, **changes: Any) -> Any:
    """The environment without Jumanji's wrappers that reset or batch it, and with `changes` to the innermost."""
    if type(env).__module__ == "jumanji.wrappers" and type(env).__name__ in _WRAPPERS:
        return _unwrapped(env._env, **changes)
    if "_env" in vars(env):
        return copy_with(env, _env=_unwrapped(env._env, **changes))
    return copy_with(env, **changes) if changes else env


def agent_views(observation: Any) -> Array:
    """What each agent sees, as [agent, ...]. Connector and Cleaner give only one grid for all."""
    if hasattr(observation, "agents_view"):
        return jnp.asarray(observation.agents_view)
    grid = jnp.asarray(observation.grid)
    if hasattr(observation, "agents_locations"):
        return _cleaner_views(grid, jnp.asarray(observation.agents_locations))
    return jax.vmap(_connector_view, (None, 0))(grid, jnp.arange(len(observation.action_mask)))


def _cleaner_views(grid: Array, places: Array) -> Array:
    """The dirt (0), the walls (2) and the other agents nearby, and the agent's own place."""
    crowd = jnp.zeros(grid.shape).at[places[:, 0], places[:, 1]].add(1)

    def view(place: Array) -> Array:
        layers = _window(grid == 0, place, 0), _window(grid == 2, place, 1), _window(crowd, place, 0)
        return jnp.concatenate([*layers, place])

    return jax.vmap(view)(places)


def _connector_view(grid: Array, agent: Array) -> Array:
    """The blocked cells nearby, and the way to the agent's target. Agent i's head is 3i + 2, and its target 3i + 3."""

    def find(value: Array) -> Array:
        return jnp.stack(jnp.unravel_index((grid == value).argmax(), grid.shape))

    head, is_target = find(3 * agent + 2), grid == 3 * agent + 3
    offset = jnp.where(is_target.any(), find(3 * agent + 3) - head, 0)  # the head covers a target that it has reached
    return jnp.concatenate([_window((grid > 0) & ~is_target, head, 1), offset, jnp.sign(offset)])


def _window(layer: Array, place: Array, outside: float) -> Array:
    padded = jnp.pad(layer.astype(jnp.float32), _VIEW_RADIUS, constant_values=outside)
    return jax.lax.dynamic_slice(padded, (place[0], place[1]), (2 * _VIEW_RADIUS + 1,) * 2).ravel()
