"""The losses, as pure functions of arrays. Each is a mean over the entries that its `mask` marks as valid."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from covey.core.arrays import masked_mean as masked_mean  # which covey.parts exports
from covey.core.parallel import sum_over_devices
from covey.core.steps import Action
from covey.parts.rl.action_values import of_choices
from covey.parts.rl.returns import Transitions, q_lambda_returns

_LARGEST_LOG_RATIO = 20.0
_LEAST_LOG_PROBABILITY = -30.0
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


def shared_experience_loss(
    own_loss: Float[Array, ""],
    others_loss: Float[Array, ""],
    own: Bool[Array, "*batch"],
    others: Bool[Array, "*batch"],
    weight: float,
) -> Float[Array, ""]:
    """SEAC's total (Christianos et al. 2020, eqs. 4 and 5): the loss on own data + λ · Σ_k the loss on agent k's data.

    The two losses are means over `own` and `others`. The second becomes a sum over agents by the ratio of the counts.
    """
    return own_loss + weight * others_loss * sum_over_devices(others.sum()) / jnp.maximum(
        sum_over_devices(own.sum()), 1
    )


def cloning_errors(
    log_probs: Float[Array, "*batch head choice"],
    means: Float[Array, "*batch dim"],
    actions: Action,
    real_dims: Bool[Array, "*batch dim"],
) -> Float[Array, "*batch"]:
    """Behaviour cloning's loss for each action: −Σ log π(u) over the heads, plus Σ (μ − u)² over the dimensions."""
    return (real_dims * (means - actions.continuous) ** 2).sum(-1) - of_choices(log_probs, actions.discrete)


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


def optimistic_weights(q_total: Float[Array, "*batch"], targets: Float[Array, "*batch"], alpha: float) -> Array:
    """OW-QMIX's weighting (Rashid et al. 2020, eq. 5): 1 where Q_tot(s, u) < y, and α elsewhere."""
    return jnp.where(q_total < targets, 1, alpha)


def central_weights(
    is_greedy: Bool[Array, "*batch"],
    greedy_q_star: Float[Array, "*batch"],
    targets: Float[Array, "*batch"],
    alpha: float,
) -> Array:
    """CW-QMIX's weighting (Rashid et al. 2020, section 5): 1 where u = û or y > Q*(s, û), and α elsewhere.

    û is the joint action that is greedy for Q_tot.
    """
    return jnp.where(is_greedy | (targets > greedy_q_star), 1, alpha)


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
    bonus = temperature * jnp.log(chosen).sum(-1).clip(_LEAST_LOG_PROBABILITY)
    return bonus, temperature * jax.scipy.special.entr(next_policy).sum((-2, -1))


def deterministic_policy_loss(
    values: Float[Array, "*batch"],
    mean_square_outputs: Float[Array, "*batch"],
    mask: Bool[Array, "*batch"],
    penalty: float,
) -> Float[Array, ""]:
    """MADDPG's actor loss (Lowe et al. 2017, eq. 5): mean(−Q_i(x, a_1, …, μ_i(o_i), …, a_N) + c · outputs²)."""
    return masked_mean(penalty * mean_square_outputs - values, mask)


def facmac_policy_loss(
    q_total: Float[Array, "*batch"],
    mean_square_outputs: Float[Array, "*batch agent"],
    acted: Bool[Array, "*batch agent"],
    penalty: float,
) -> Float[Array, ""]:
    """FACMAC's actor loss (Peng et al. 2021, eq. 7): −mean Q_tot(τ, μ_1(τ_1), …, μ_N(τ_N), s) + c · mean outputs²."""
    return penalty * masked_mean(mean_square_outputs, acted) - masked_mean(q_total, acted.any(-1))


def counterfactual_advantages(
    q: Float[Array, "*batch head choice"],
    policy: Float[Array, "*batch head choice"],
    choices: Int[Array, "*batch head"],
) -> Float[Array, "*batch"]:
    """COMA's advantage (Foerster et al. 2018, eq. 4): Q(s, u) − Σ_b π(b)·Q(s, (u_−i, b)), with no gradient.

    An illegal choice has probability 0, so it has no part in the baseline.
    """
    return jax.lax.stop_gradient(of_choices(q, choices) - (policy * q).sum((-2, -1)))


def soft_values(
    expected_q: Float[Array, "*batch"],
    entropies: Float[Array, "*batch part"],
    temperatures: Float[Array, "*batch part"],
) -> Float[Array, "*batch"]:
    """SAC's soft value (Haarnoja et al. 2018, eq. 3): E[Q] + α·H(π), with an α for each part of the action."""
    return expected_q + (temperatures * entropies).sum(-1)


def target_entropies(
    legal: Bool[Array, "*batch agent head choice"], real_dims: Bool[Array, "agent dim"], share: float, each_dim: float
) -> Float[Array, "*batch agent 2"]:
    """SAC's H̄: for the heads a `share` of the logarithm of the number of legal actions, and `each_dim` a dimension."""
    of_heads = share * jnp.log(legal.sum(-1)).sum(-1)
    return jnp.stack([of_heads, jnp.broadcast_to(each_dim * real_dims.sum(-1), of_heads.shape)], -1)


def temperature_loss(
    temperatures: Float[Array, "*batch part"],
    entropies: Float[Array, "*batch part"],
    targets: Float[Array, "*batch part"],
    mask: Bool[Array, "*batch"],
) -> Float[Array, ""]:
    """The loss of SAC's temperature (Haarnoja et al. 2018, eq. 18): mean(α·(H(π) − H̄)). Only α gets a gradient."""
    return masked_mean((temperatures * jax.lax.stop_gradient(entropies - targets)).sum(-1), mask)
