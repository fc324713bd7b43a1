"""`to_pettingzoo`: a JAX environment as a PettingZoo `ParallelEnv`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from pettingzoo import ParallelEnv

from covey.config.environments.building import make_task
from covey.core import Action, Env, InputError, Observation, ObservationSpec, TimeStep
from covey.core.scenarios import require_options, reset_options
from covey.envs.spaces.codecs import ActionCodec, ContractError
from covey.envs.spaces.descriptions import Space, assemble, describe_observation, to_gymnasium
from covey.envs.spaces.links import links_as_info
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.mask_names import MASK_KEY


def to_pettingzoo(task: str | Env, *, render_mode: str | None = None, **options: Any) -> Any:
    """Wrap a built-in task, or any JAX `Env`, as a PettingZoo environment.

    Args:
        task: The name of a built-in task, or an instance of `Env`.
        render_mode: `"rgb_array"` to render images, or None.
        **options: Options of the built-in task. They can be given only if `task` is a name.

    Returns:
        A PettingZoo `ParallelEnv`. Any action masks and links are in its infos. If the `Env`'s `reset` has keyword
        parameters, `reset(options=...)` sets them for one episode.
    """
    if isinstance(task, str):
        return JaxParallelEnv(make_task(task, options), task, render_mode)
    if options:
        raise InputError("Options cannot be given to an environment that is already built.")
    return JaxParallelEnv(task, type(task).__name__, render_mode)


class JaxParallelEnv(ParallelEnv):  # type: ignore[misc]
    """Masks, links, and on the last step the task's metrics, are in the infos."""

    def __init__(self, env: Env, name: str, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.metadata = {"name": name, "render_modes": ["rgb_array"], "is_parallelizable": True}
        self.render_mode, self._env, self._spec = render_mode, env, env.spec
        self.possible_agents, self.agents = list(env.spec.agents), list[str]()
        adapter = Adapter.for_spec(env.spec)
        self._places = {a: (i, j) for i, role in enumerate(env.spec.roles) for j, a in enumerate(role.agents)}
        self._codecs = {agent: adapter.codecs[role] for agent, (role, _) in self._places.items()}
        self.observation_spaces = {agent: to_gymnasium(seen.space) for agent, (seen, _) in self._codecs.items()}
        self.action_spaces = {agent: to_gymnasium(done.space) for agent, (_, done) in self._codecs.items()}
        joined = ObservationSpec(sum(role.observation.size * len(role.agents) for role in env.spec.roles))
        self._state_space = describe_observation(env.spec.state or joined)
        self.state_space = to_gymnasium(self._state_space)
        self._generator = np.random.default_rng()
        self._reset = jax.jit(lambda seed, scenario: env.reset(jax.random.key(seed), **scenario))
        self._step = jax.jit(lambda state, actions, seed: env.step(state, actions, jax.random.key(seed)))

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        scenario = dict(options or {}) if reset_options(self._env.reset) else {}  # as is usual, others ignore them
        require_options(self._env.reset, scenario)
        self._state, step = self._reset(self._draw_seed(), {name: np.asarray(x) for name, x in scenario.items()})
        self.agents = []
        observations, *_, infos = self._publish(jax.device_get(step))
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise InputError("No episode is under way. Call reset() first.")
        spec = self._spec
        joint: Any = Action(np.zeros((spec.size, spec.heads), np.int32), np.zeros((spec.size, spec.dims), np.float32))  # type: ignore[arg-type]
        for agent in self.agents:
            slot = spec.places[agent]
            if agent not in actions:
                raise InputError(f"step() needs an action for every live agent, but has none for {agent!r}.")
            try:
                self._codecs[agent][1].encode(actions[agent], joint.discrete[slot], joint.continuous[slot])
            except ContractError as violation:
                raise InputError(f"Agent {agent!r}, {violation}.") from None
        self._state, step = self._step(self._state, joint, self._draw_seed())
        return self._publish(jax.device_get(step))

    def state(self) -> Any:
        joined = np.concatenate([observation.vector.ravel() for observation in self._latest.observations])
        return _outside(self._state_space, self._latest.state or Observation(joined))  # type: ignore[arg-type]

    def render(self) -> Any:
        return self._env.render(jax.device_get(self._state)) if self.render_mode else None

    def _draw_seed(self) -> np.uint32:
        return self._generator.integers(2**32, dtype=np.uint32)

    def _publish(self, step: TimeStep) -> tuple[dict[str, Any], ...]:
        self._latest, before = step, set(self.agents)
        observations, rewards, terminations, truncations, infos = results = tuple(dict[str, Any]() for _ in range(5))
        for agent, slot in self._spec.places.items():
            if not (step.alive[slot] or agent in before):
                continue
            (role, member), (seen, done) = self._places[agent], self._codecs[agent]
            vector, images = step.observations[role]
            observations[agent] = _outside(seen.space, Observation(vector[member], tuple(i[member] for i in images)))
            rewards[agent] = float(step.reward[slot])
            terminations[agent], truncations[agent] = not step.alive[slot], bool(step.last and step.alive[slot])
            infos[agent] = {name: float(value) for name, value in step.metrics.items() if step.last}
            infos[agent] |= links_as_info(step.links, slot, self._spec.agents)
            if step.mask is not None:
                infos[agent][MASK_KEY] = _outside_mask(done, step.mask[slot])
        self.agents = [agent for agent in observations if not (terminations[agent] or truncations[agent])]
        return results


def _outside_mask(codec: ActionCodec, mask: Any) -> Any:
    """Nested as the action space is, which is how Gymnasium's `sample` takes it."""
    rows = tuple(np.array(mask[head, :count], np.int8) for head, count in enumerate(codec.spec.choices))
    parts = [rows[0] if len(rows) == 1 else rows] if rows else []
    return assemble(codec.space, iter([*parts, None]))


def _outside(space: Space, observation: Observation) -> Any:
    arrays = [observation.vector] if observation.vector.size or not observation.images else []
    return assemble(space, (np.array(array) for array in (*arrays, *observation.images)))
