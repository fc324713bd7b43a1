"""The settings and defaults that only some of the on-policy actor-critic methods have."""

from typing import Any, ClassVar, Literal

from covey.core import Settings, Team, setting
from covey.core.settings import was_chosen
from covey.errors import InputError
from covey.parts.agents.value_critic import CriticInput
from covey.parts.learners.actor_critic import ActorCritic

_TEAM_ENTROPY_COEF, _LARGEST_ENTROPY_COEF = 0.25, 0.08
_LONG_RUN_STEPS, _SMALL_TEAM = 1_000_000, 16


def ppo_defaults(method: ActorCritic, team: Team, steps: int, widens: bool = True) -> dict[str, Any]:
    """Return PPO's defaults for this network, team and budget.

    The suite in benchmarks/results/defaults.toml measures what each of them gains. With `widens`, an MLP is wider in a
    long run.
    """
    defaults: dict[str, Any] = {}
    is_long = steps >= _LONG_RUN_STEPS
    if method.network == "sets":
        if not team.dims:  # it would settle on the first strategy that works, if it were not made to go on exploring
            defaults = {"entropy_target": 0.5} | ({} if was_chosen(method, "gamma") else {"episodic_gamma": 0.997})
        return defaults | ({"epochs": 1, "minibatches": 8, "lr": 6e-3} if is_long else {})
    if not team.dims:
        weight = min(_TEAM_ENTROPY_COEF / team.size, _LARGEST_ENTROPY_COEF)
        defaults["entropy_coef"] = round(max(weight, ActorCritic.entropy_coef), 3)
    if widens and is_long and team.size <= _SMALL_TEAM:
        defaults["hidden"] = (128, 128)
    return defaults


class CentralCriticSettings(Settings):
    """The choice of a centralised critic of state values."""

    critic: Literal["agent", "team"] = setting(
        "agent", "agent: a pass for each agent, on the state and its own observation. team: one pass, on the state."
    )

    def reads_state(self) -> bool:
        return True

    def critic_input(self) -> CriticInput:
        """Return what a `ValueCritic` or a `SharedTrunk` reads."""
        return "both" if self.critic == "agent" else "state"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.critic == "team" and (network := getattr(self, "critic_network", "auto")) not in ("auto", "mlp"):
            raise InputError(
                f"A team critic reads only the state, with an MLP. For {network} in the critic, add "
                "--algo.critic agent."
            )


class A2CDefaults(Settings):
    """Advantage actor-critic's defaults: a network for each agent, and one unclipped step on each short rollout."""

    std_lr_factor: ClassVar[float] = 10.0  # or its few small steps could not narrow the actions within a run
    # A value at a time limit is read but never trained, and a critic that takes one step a rollout can feed on it in
    # two ways. Moments that come from the rewards alone keep the critic's guesses from widening the scale in which it
    # makes them, and `layer_norm` keeps features from growing as an episode's states spread out.
    moments_bootstrap: ClassVar[bool] = False

    layer_norm: bool = True
    optimiser: Literal["adam", "muon", "rmsprop"] = "adam"
    rollout_steps: int = 160
    epochs: int = 1
    minibatches: int = 1
    clip: float = 0.0
    entropy_power: float = 1.0
    share_weights: bool = False
    lr: float = 3e-4
