"""Rules in a JAX environment, which a compiled program calls back into Python for."""

import threading
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core import Action, EnvSpec, TimeStep, blank_action
from covey.envs.controllers import RulesInEpisode
from covey.envs.python_env import RuleError, RuleFor, keeping_global_random
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.rows import Rows

_MOST_EPISODES = 2**16  # that are remembered, since one that is abandoned never says that it has ended
_ONE_AT_A_TIME = threading.Lock()  # each device calls from a thread of its own
failures: list[RuleError] = []  # an exception cannot pass through a compiled program, so it waits here


def raise_rule_failure() -> None:
    """Call it once the results of a program are on the host."""
    if failures:
        error, failures[:] = failures[0], []
        raise error


class RuleCallback:
    def __init__(self, rules: tuple[RuleFor, ...], adapter: Adapter, spec: EnvSpec) -> None:
        self._rules, self._spec = rules, spec
        self._row = Rows(spec, ()).step
        self._slots: dict[Any, Any] = adapter.with_spec(roles=spec.roles, links=spec.links).slots(self._row)
        self._episodes = OrderedDict[int, RulesInEpisode]()

    def __call__(self, step: TimeStep, episode: Array, time: Array) -> Action:
        """`episode` is a seed and a kind: 0 to ask no rule, 1 to ask those that play, and 2 to ask the teacher too."""
        arrays = episode, time, step.last, step.acting, step.mask, step.observations
        blank = blank_action(self._spec)
        actions: Action = jax.pure_callback(self._in_batch, blank, *arrays, vmap_method="broadcast_all")
        return Action(*map(jnp.asarray, actions))

    def _in_batch(self, *arrays: Any) -> Action:
        episodes, times, lasts, acting, masks, observations = jax.tree.map(np.asarray, arrays)
        row = self._row
        out: Action = jax.tree.map(lambda x: np.zeros((*times.shape, *x.shape), x.dtype), row.rule_actions)
        with _ONE_AT_A_TIME, keeping_global_random():
            for place in np.ndindex(times.shape):
                (high, low, kind), time = episodes[place].tolist(), int(times[place])
                if lasts[place] and kind:
                    self._episodes.pop(high << 32 | low, None)
                elif kind and not failures:
                    row.acting[:] = acting[place]
                    if masks is not None:
                        row.mask[:] = masks[place]
                    try:
                        self._in_one(jax.tree.map(lambda x, i=place: x[i], observations), high << 32 | low, kind, time)
                    except RuleError as error:
                        failures.append(error)
                    for whole, part in zip(out, row.rule_actions, strict=True):
                        np.asarray(whole)[place] = part
        return out

    def _in_one(self, observations: Any, seed: int, kind: int, time: int) -> None:
        if not time or seed not in self._episodes:
            self._episodes[seed] = RulesInEpisode(self._rules, self._spec)
            self._episodes[seed].reset(with_teacher=kind == 2, seed=seed)
            if len(self._episodes) > _MOST_EPISODES:
                self._episodes.popitem(last=False)
        seen, infos = dict[str, Any](), dict[str, Any]()
        for role, (vectors, images) in zip(self._spec.roles, observations, strict=True):
            for i, agent in enumerate(role.agents):
                slot = self._slots[agent]
                seen[agent] = slot.observation.decode(vectors[i], [image[i] for image in images])
                infos[agent] = slot.mask_info(self._row)
        self._episodes[seed].write(seen, infos, self._slots, self._row, seed + time)
