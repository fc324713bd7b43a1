"""What a method can see of one gradient step."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from jaxtyping import Array, Bool, Float

from covey.core.algorithm import Tally
from covey.rl.batch import Batch


class ValueErrors(NamedTuple):
    """How a value loss came about, in the scaled units in which it is trained.

    A loss that puts one among its metrics, under the name "errors", passes it to `after_gradient_step`. Where a team
    has one value, as in QMIX, the last three have no agent axis.

    Attributes:
        values: Each agent's value of its state, or of the action that it took.
        td_errors: The targets less the values that are trained on them.
        valid: The entries that the loss counts.
        weights: The weight of each error in the loss, such as Weighted QMIX's w.
    """

    values: Float[Array, "time sequence agent"]
    td_errors: Float[Array, "time sequence *agent"]
    valid: Bool[Array, "time sequence *agent"]
    weights: Float[Array, "time sequence *agent"] | float = 1.0


LossMetrics: TypeAlias = dict[str, Array | Tally | ValueErrors]


@dataclass(frozen=True)
class GradientStep:
    """A gradient step that has just been taken.

    Attributes:
        batch: What it trained on.
        previous_weights: The networks before the step.
        weights: The networks after it.
        target: The target networks that it used, or None.
        errors: The values and TD errors under `previous_weights`. It is None if no loss of this step gives them.
    """

    batch: Batch
    previous_weights: Any
    weights: Any
    target: Any
    errors: ValueErrors | None
