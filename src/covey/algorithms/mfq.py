"""Mean-field Q-learning (Yang et al. 2018). Each agent also reads ā, the mean of its neighbours' actions."""

from types import MappingProxyType
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core import (
    Action,
    InputError,
    Metrics,
    Mode,
    Policy,
    Preset,
    Progress,
    RolloutShape,
    Team,
    TimeStep,
    fixed,
    select,
    setting,
)
from covey.parts import (
    CROWD_Q_LEARNING_PRESETS,
    ISING_PRESETS,
    Batch,
    EpsilonGreedy,
    LearnerState,
    LossMetrics,
    MeanFieldSettings,
    Neighbourhood,
    QLearning,
    QNetwork,
    QWeights,
    boltzmann_policy,
    chosen_values,
    expected_values,
    greedy_actions,
    q_lambda_returns,
    same_step_inputs,
    td_loss,
)


class FixedPointPolicy(Policy):
    """Before they act, agents alternate between their softmax policies and the mean action that those imply.

    They start from the previous step's mean action. So they exchange probabilities within each step.
    """

    policy: Any  # an `EpsilonGreedy` with a temperature
    iterations: int = eqx.field(static=True)

    def initial_memory(self) -> Any:
        return self.policy.initial_memory()

    def noise(self, key: PRNGKeyArray) -> Any:
        return self.policy.noise(key)

    def act(self, memory: Any, step: TimeStep, noise: Any, mode: Mode) -> tuple[Any, Action, Any]:
        after, action, extras = self.policy.act(*self.with_expected_mean(memory, step), noise, mode)
        return after, action, extras._replace(previous=memory.reset_if_first(step).previous_actions)

    def preferences(self, memory: Any, step: TimeStep, noise: Any) -> Any:
        return self.policy.preferences(*self.with_expected_mean(memory, step), noise)

    def with_expected_mean(self, memory: Any, step: TimeStep) -> tuple[Any, TimeStep]:
        q_network, memory = self.policy.actor, memory.reset_if_first(step)
        step = step._replace(first=jnp.zeros_like(step.first))  # or the new mean action would be reset too
        neighbourhood, expected = Neighbourhood(q_network.team, step.links, q_network.action_inputs.radius), memory
        for _ in range(self.iterations):
            q = self.policy.forward(expected, step)[1]
            probabilities = boltzmann_policy(q, q_network.team.legal(step), self.policy.head.temperature)
            mean = neighbourhood.mean(jax.lax.collapse(probabilities, 1), step.acting)
            expected = memory._replace(mean_action=select(step.acting, mean, memory.mean_action))
        return expected, step


def munchausen_terms(
    policy: Float[Array, "*batch head choice"],
    next_policy: Float[Array, "*batch head choice"],
    choices: Int[Array, "*batch head"],
    temperature: Float[Array, ""] | float,
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """What Munchausen DQN (Vieillard et al. 2020) adds to the reward, and to the next value.

    They are T·log π(a), with the logarithm cut off at −30, and T·H(π′). With them, each new softmax policy stays near
    the one before it.
    """
    chosen = jnp.take_along_axis(policy, choices[..., None], -1)[..., 0]
    bonus = temperature * jnp.log(chosen).sum(-1).clip(-30.0)
    return bonus, temperature * jax.scipy.special.entr(next_policy).sum((-2, -1))


class MFQ(MeanFieldSettings, QLearning):
    """Mean-field Q-learning: each agent learns Q(o, a, ā), where ā is the mean action of its neighbours.

    A Boltzmann policy is used both for exploration and in the targets.
    """

    name = "mfq"
    presets = [
        *CROWD_Q_LEARNING_PRESETS,
        Preset("battle", temperature=(0.1, 0.02, 0.01), radius=3.0),
        Preset("gaussian-squeeze", when={"greedy_target": False}, munchausen=0.98, temperature=(0.5,)),
        *ISING_PRESETS,
        Preset("ising", mean_action="same"),  # then Q is exactly the pay, which favours neither sign
        Preset("ising", temperature=(0.8,), normalise_rewards=False),  # the temperature is in the reward's units
        Preset("ising", lr_end=0.0, replay_steps=4000, batch_steps=8, update_every=4, warmup_steps=32),
    ]
    search_space = MappingProxyType(
        {
            "lr": "3e-4..1e-2",
            "gamma": [0.8, 0.9, 0.95],
            "temperature": ["0.3,0.03,0.01", "0.1,0.02,0.01", "0.03,0.01,0.003"],
        }
    )

    team_reward: Any = fixed("own")
    critic_network: Any = fixed("auto")
    sequence_length: int = 1
    double_q: bool = False
    epsilon: float = 0.0
    epsilon_end: float = 0.0
    temperature: tuple[float, ...] = setting((0.3, 0.03, 0.01), "T of the softmax over Q, through the run.", above=0)
    temperature_at: tuple[float, ...] = setting(
        (), "The shares of the run at which T has those values; by default evenly spread.", low=0, high=1
    )
    greedy_target: bool = setting(False, "Bootstrap from the best action, and not from the softmax's expectation.")
    mean_action: Literal["previous", "same", "none"] = setting(
        "previous",
        "The step whose mean action Q is trained on. same is the paper's form. none leaves it out, which gives IQL "
        "with this exploration.",
    )
    iterations: int = setting(
        0, "Rounds in which agents update the mean action from each other's policies, before they act.", low=0, high=100
    )
    munchausen: float = setting(
        0.0, "The weight of T·log π in the targets, which lets a crowd settle on a mixture of actions.", low=0, high=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        marks = self.temperature_at
        if not self.temperature or (marks and (len(marks) != len(self.temperature) or (np.diff(marks) <= 0).any())):
            raise InputError("temperature needs one or more values, and temperature_at none, or a rising one for each.")
        if self.iterations and self.mean_action != "same":
            raise InputError("iterations look for this step's mean action, so they need --algo.mean-action same.")
        if self.munchausen and self.greedy_target:
            raise InputError("munchausen bootstraps from the softmax. Leave it out, or leave greedy_target out.")

    def reads_mean_action(self) -> bool:
        return self.mean_action != "none"

    def networks(self, team: Team, key: PRNGKeyArray) -> QWeights:
        return QWeights(QNetwork(team, self, jax.random.split(key)[0]))

    def exploration_temperature(self, progress: Progress) -> Float[Array, ""]:
        marks = self.temperature_at or np.linspace(0, 1, len(self.temperature))
        return jnp.interp(progress.fraction, jnp.array(marks), jnp.array(self.temperature))

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        schedules = self.epsilon_at(progress), self.exploration_temperature(progress)
        policy = EpsilonGreedy(state.weights.q_network, state.normaliser, *schedules)
        return self.with_team_noise(FixedPointPolicy(policy, self.iterations) if self.iterations else policy, progress)

    def loss(self, weights: QWeights, target: QWeights, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q(o, a, ā) − y)², with y = r + γ·Σ_a′ π(a′ | o′, ā′)·Q⁻(o′, a′, ā′), and π ∝ exp(Q / T).

        ā′ is the mean action that the agent has seen when it comes to o′.
        """
        team, current, following = batch.team, batch.current, batch.next
        q, next_q = self.online_utilities(weights.q_network, batch)
        if self.mean_action == "same":
            current = current.replace(previous_actions=same_step_inputs(batch, on_first_steps=self.iterations > 0))
            q = weights.q_network(current)
        values = chosen_values(q, current.actions.discrete, current.steps)

        temperature, next_target_q = self.exploration_temperature(batch.progress), target.q_network(following)
        preferences = next_q if self.double_q else next_target_q
        best = greedy_actions(team, preferences, following.steps)
        next_policy = boltzmann_policy(preferences, team.legal(following.steps), temperature)
        if self.greedy_target:
            next_values = chosen_values(next_target_q, best, following.steps)
        else:
            next_values = expected_values(next_target_q, next_policy, following.steps)

        transitions = batch.transitions
        if self.munchausen:
            policy = boltzmann_policy(target.q_network(current), team.legal(current.steps), temperature)
            bonus, next_entropy = munchausen_terms(policy, next_policy, current.actions.discrete, temperature)
            transitions = transitions._replace(
                rewards=transitions.rewards + self.munchausen * bonus * current.steps.acting
            )
            next_values += next_entropy * following.steps.acting

        next_values = self.bootstrap_values(batch, next_values, transitions)
        targets = q_lambda_returns(transitions, next_values, self.gamma, self.traces(following, best))
        loss = td_loss(values, targets, transitions.valid)
        return loss, self.td_metrics(batch, loss, values, values, targets)

    def value_estimates(self, weights: QWeights, batch: Batch) -> Array:
        return batch.reward_scale * chosen_values(weights.q_network(batch), batch.actions.discrete, batch.steps)

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        exchange = "This policy needs communication when it acts: on every step, neighbours exchange probabilities."
        return super().notes(team, shape) + ([exchange] if self.iterations else [])

    def communicates(self) -> bool:
        return self.iterations > 0 or super().communicates()

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        if not self.reads_mean_action():
            unused["radius"] = "without a mean action"
        return unused

    def schedule_metrics(self, progress: Progress) -> Metrics:
        return super().schedule_metrics(progress) | {"temperature": self.exploration_temperature(progress)}
