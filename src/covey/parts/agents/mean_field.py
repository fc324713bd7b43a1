"""Action values Q(o, a, ā) of the same step's mean action ā, and acting on them (Yang et al. 2018)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.arrays import select
from covey.core.steps import Action, TimeStep
from covey.parts.agents.agent_network import forward_one_step
from covey.parts.agents.memory import Extras, Memory
from covey.parts.agents.q_network import EpsilonGreedy
from covey.parts.layers.neighbourhoods import mean_action
from covey.parts.rl.action_values import boltzmann_policy
from covey.parts.rl.batch import Batch


def same_step_inputs(batch: Batch, on_first_steps: bool) -> Float[Array, "time sequence agent size"]:
    """`batch.current.previous_actions`, with the mean of each row's own actions in place of the row's before.

    On an episode's first step an agent has seen no mean action, and acts on zeros. Unless `on_first_steps`, those rows
    keep the zeros, so that the values which it acts on there are trained.
    """
    assert batch.previous_actions is not None
    size, earlier, later = batch.team.action_size, batch.previous_actions[:-1], batch.previous_actions[1:]
    inputs = earlier.at[..., -size:].set(later[..., -size:])
    return inputs if on_first_steps else select(batch.steps.first[:-1], earlier, inputs)


class FixedPointPolicy(Policy):
    """Before they act, agents alternate between their softmax policies and the mean action that those imply.

    They start from the previous step's mean action. So they exchange probabilities within each step.
    """

    policy: EpsilonGreedy
    iterations: int = eqx.field(static=True)

    def initial_memory(self) -> Memory:
        return self.policy.initial_memory()

    def noise(self, key: PRNGKeyArray) -> Any:
        return self.policy.noise(key)

    def act(self, memory: Memory, step: TimeStep, noise: Any, mode: Mode) -> tuple[Memory, Action, Extras]:
        after, action, extras = self.policy.act(*self._with_expected_mean(memory, step), noise, mode)
        return after, action, extras._replace(previous=memory.reset_if_first(step).previous_actions)

    def preferences(self, memory: Memory, step: TimeStep, noise: Any) -> Preferences:
        return self.policy.preferences(*self._with_expected_mean(memory, step), noise)

    def _with_expected_mean(self, memory: Memory, step: TimeStep) -> tuple[Memory, TimeStep]:
        q_network, temperature = self.policy.q_network, self.policy.temperature
        assert temperature is not None
        team, memory = q_network.team, memory.reset_if_first(step)
        step = step._replace(first=jnp.zeros_like(step.first))  # or the new mean action would be reset too
        expected = memory
        for _ in range(self.iterations):
            q = forward_one_step(q_network, expected, step, self.policy.normaliser)[1]
            probabilities = jax.lax.collapse(boltzmann_policy(q, team.legal(step), temperature), 1)
            mean = mean_action(team, step, probabilities, q_network.action_inputs.radius)
            expected = memory._replace(mean_action=select(step.acting, mean, memory.mean_action))
        return expected, step
