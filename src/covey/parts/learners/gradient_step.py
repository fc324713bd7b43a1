"""What a method can see of one gradient step."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from jaxtyping import Array, Bool, Float

from covey.core import Tally
from covey.parts.rl.batch import Batch

EXTRA_LOSS = "the extra loss"  # starts the name of the metric that says whether a user's term caused a NaN


class ValueErrors(NamedTuple):
    """The values and TD errors behind a value loss, in the scaled units that are used for training.

    If a loss returns one among its metrics, under the key `"errors"`, `after_gradient_step` receives it as
    `step.errors`. If the team has a single value, as in QMIX, then `td_errors`, `valid` and `weights` have no agent
    axis.

    Attributes:
        values: Each agent's state value, or its value of the action that it took.
        td_errors: The targets minus the values that are trained toward them.
        valid: A mask of the entries that count in the loss.
        weights: The weight of each error in the loss, such as the w of Weighted QMIX.
    """

    values: Float[Array, "time sequence agent"]
    td_errors: Float[Array, "time sequence *agent"]
    valid: Bool[Array, "time sequence *agent"]
    weights: Float[Array, "time sequence *agent"] | float = 1.0


LossMetrics: TypeAlias = dict[str, Array | Tally | ValueErrors]
"""What a loss returns beside its value: the numbers to log, and under the key `"errors"` any `ValueErrors`."""


@dataclass(frozen=True)
class GradientStep:
    """A record of the gradient step that has just been taken. It is the argument of `after_gradient_step`.

    Attributes:
        batch: The batch that the step trained on.
        previous_weights: The networks before the step.
        weights: The networks after the step.
        target: The target networks that the step used, or None if the algorithm has none.
        gradients: The gradients before clipping, in a tree like the weights. They are zero for a part that this step
            did not train.
        errors: The values and TD errors under `previous_weights`, or None if none of the step's losses returned them.
    """

    batch: Batch
    previous_weights: Any
    weights: Any
    target: Any
    gradients: Any
    errors: ValueErrors | None
