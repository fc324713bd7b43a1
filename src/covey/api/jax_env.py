"""`jax_env`: a JAX environment for a loop of the user's own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from covey.api.matches import open_for
from covey.config.environments.names import EnvLike
from covey.core import Action, EnvSpec, InputError, TimeStep
from covey.envs.jax_env import JaxEnv
from covey.policies.trained import TrainedPolicy
from covey.runtime.jax_settings import covey_jax_settings, in_32_bits
from covey.user_code.trust import honours_trust


@dataclass(frozen=True, eq=False, repr=False)
class PureEnv:
    """A JAX environment as Covey plays it, with any time limit. `jax_env` returns one.

    Its methods are pure functions of one environment, and its steps are what `PurePolicy.act` takes. It does not reset
    itself: what follows a step that is `last` has no meaning.
    """

    _env: JaxEnv

    @property
    def spec(self) -> EnvSpec:
        """The agents and their spaces."""
        return self._env.spec

    @in_32_bits()
    def reset(self, key: PRNGKeyArray, **scenario: ArrayLike) -> tuple[Any, TimeStep]:
        """Start an episode, and return its state and its first step. Any keywords go to the `Env`'s `reset`."""
        world, step = self._env.reset(key, scenario=scenario)
        return (world, step), step

    @in_32_bits()
    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        """Apply the actions, whose continuous part is in the environment's units. Return the next state and step."""
        centres, halves = self.spec.centres_and_halves
        unit = (actions.continuous - centres) / np.where(halves > 0, halves, np.inf)
        world, before = state
        world, step = self._env.step(world, before, actions._replace(continuous=unit), key)
        return (world, step), step


@covey_jax_settings()
@honours_trust
def jax_env(
    env: EnvLike | TrainedPolicy, *, env_options: Mapping[str, Any] | None = None, trust: bool = False, **settings: Any
) -> PureEnv:
    """Open a JAX environment, to step it in your own JAX code.

    Args:
        env: A built-in task, a JaxMARL, Jumanji or Pgx environment, or your own `Env`, in any form that `train`
            accepts. A loaded policy stands for the environment that it was trained on, with the same options.
        env_options: Options of the environment, as in `evaluate`.
        trust: Allow code that a run names, although you have not named it on this machine.
        **settings: Settings for how the environment is played, as in `evaluate`.

    Returns:
        A `PureEnv`.
    """
    policy, named = (env, None) if isinstance(env, TrainedPolicy) else (None, env)
    source = open_for(policy, named, env_options or {}, settings)
    if not isinstance(source.env, JaxEnv):
        raise InputError(
            f"{source.label} is a Python environment, which JAX cannot trace. Step it yourself, and pass its "
            "observations to policy.act or to policy.pure.timestep."
        )
    return PureEnv(source.env)
