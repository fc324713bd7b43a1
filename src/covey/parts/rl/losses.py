"""The losses that methods share, as pure functions of arrays. Each is a mean over the entries that `mask` marks."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from covey.core.arrays import masked_mean as masked_mean  # which covey.parts exports
from covey.parts.rl.returns import Transitions, q_lambda_returns

_LARGEST_LOG_RATIO = 20.0
_HUBER_DELTA = 10.0


def ppo_policy_loss(
    log_probs: Float[Array, "*batch"],
    old_log_probs: Float[Array, "*batch"],
    advantages: Float[Array, "*batch"],
    mask: Bool[Array, "*batch"],
    clip: float,
) -> Float[Array, ""]:
    """PPO's clipped surrogate (Schulman et al. 2017, eq. 7): −mean(min(ρA, clip(ρ, 1 − ε, 1 + ε)·A)), ρ = π / π_old.

    The gradient of ρA is ρA·∇log π, which is the ordinary policy gradient while π is still equal to π_old.

    Args:
        log_probs: The log-probabilities of the actions under the current policy π.
        old_log_probs: Their log-probabilities under the policy π_old that took them.
        advantages: The advantages A.
        mask: The entries that count in the mean.
        clip: The clipping range ε. A value of 0 turns clipping off.
    """
    return -masked_mean(clipped_surrogate(probability_ratio(log_probs, old_log_probs, mask), advantages, clip), mask)


def clipped_surrogate(ratio: Float[Array, "*batch"], advantages: Float[Array, "*batch"], clip: float) -> Array:
    """PPO's objective for each action: min(ρA, clip(ρ, 1 − ε, 1 + ε)·A). If the `clip` ε is 0, it is ρA."""
    surrogate = ratio * advantages
    return jnp.minimum(surrogate, ratio.clip(1 - clip, 1 + clip) * advantages) if clip else surrogate


def value_loss(
    values: Float[Array, "*batch"],
    returns: Float[Array, "*batch"],
    mask: Bool[Array, "*batch"],
    old_values: Float[Array, "*batch"] | None = None,
    clip: float = 0.0,
    weights: Float[Array, "*batch"] | float = 1.0,
) -> Float[Array, ""]:
    """MAPPO's critic loss (Yu et al. 2022): mean(w · max(Huber(V − R), Huber(clip(V, V_old ± ε) − R))).

    Huber(x) is x²/2 up to |x| = 10, and is linear beyond that. The second, clipped term is used only if you give both
    `old_values` and a `clip`.

    Args:
        values: The critic's current values V.
        returns: The targets R.
        mask: The entries that count in the mean.
        old_values: The values V_old from before the update.
        clip: The clipping range ε.
        weights: The weight w of each entry.
    """
    errors = optax.huber_loss(values, returns, delta=_HUBER_DELTA)
    if clip and old_values is not None:
        clipped = old_values + (values - old_values).clip(-clip, clip)
        errors = jnp.maximum(errors, optax.huber_loss(clipped, returns, delta=_HUBER_DELTA))
    return masked_mean(weights * errors, mask)


def probability_ratio(
    log_probs: Float[Array, "*batch"], old_log_probs: Float[Array, "*batch"], mask: Bool[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """ρ = π / π_old where `mask` holds, and 1 elsewhere."""
    return jnp.exp(jnp.where(mask, log_probs - old_log_probs, 0).clip(max=_LARGEST_LOG_RATIO))


def approximate_kl(
    log_probs: Float[Array, "*batch"], old_log_probs: Float[Array, "*batch"], mask: Bool[Array, "*batch"]
) -> Float[Array, ""]:
    """An estimate of KL(π_old ‖ π) from actions that π_old drew, which is never negative: mean(ρ − 1 − log ρ)."""
    return masked_mean(probability_ratio(log_probs, old_log_probs, mask) - 1 - (log_probs - old_log_probs), mask)


def mirror_descent_penalty(
    log_probs: Float[Array, "*batch"], old_log_probs: Float[Array, "*batch"], mask: Bool[Array, "*batch"]
) -> Float[Array, ""]:
    """An estimate of KL(π ‖ π_old) from actions that π_old drew: mean(ρ·log ρ − ρ + 1).

    With an entropy bonus, which is a uniform magnet, it makes PPO magnetic mirror descent (Sokota et al. 2023).
    """
    ratio = probability_ratio(log_probs, old_log_probs, mask)
    return masked_mean(ratio * jnp.where(mask, log_probs - old_log_probs, 0) - ratio + 1, mask)


def td_loss(
    values: Float[Array, "*batch"],
    targets: Float[Array, "*batch"],
    mask: Bool[Array, "*batch"],
    weights: Float[Array, "*batch"] | float = 1.0,
) -> Float[Array, ""]:
    """The squared temporal-difference error (Mnih et al. 2015): mean(w · (Q − y)²).

    Args:
        values: The predicted values Q.
        targets: The targets y. No gradient flows through them.
        mask: The entries that count in the mean.
        weights: The weight w of each entry.
    """
    return masked_mean(weights * (values - jax.lax.stop_gradient(targets)) ** 2, mask)


def qmix_loss(
    q_total: Float[Array, "time ..."],
    next_q_total: Float[Array, "time ..."],
    transitions: Transitions,
    gamma: float,
    traces: Float[Array, "time ..."] | float = 0.0,
) -> Float[Array, ""]:
    """QMIX's loss (Rashid et al. 2018, eq. 6): mean((Q_tot(τ, u, s) − y)²), y = r + γ · max_u′ Q_tot⁻(τ′, u′, s′).

    If the mixer is a sum, this is VDN's loss. If you pass a separate value for each agent, it is IQL's loss.

    Args:
        q_total: Q_tot of the joint actions that were taken.
        next_q_total: The maximum in the equation, which is the target networks' value when every agent takes its best
            next action.
        transitions: The rewards r, and the masks that say which transitions count and which are bootstrapped.
        gamma: The discount γ.
        traces: A λ above 0 makes y a λ-return. Give one number, or an array in which each entry is the λ with which
            that transition's return continues past the next step.
    """
    return td_loss(q_total, q_lambda_returns(transitions, next_q_total, gamma, traces), transitions.valid)
