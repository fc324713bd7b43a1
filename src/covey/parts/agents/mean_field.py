"""What the mean-field methods share (Yang et al. 2018): ā, the mean of an agent's neighbours' actions, as an input."""

from jaxtyping import Array, Float

from covey.core import Settings, select, setting
from covey.parts.rl.batch import Batch


class MeanFieldSettings(Settings):
    """With these settings, each agent also reads the mean of the actions that its neighbours last took."""

    agent_ids: bool = False
    radius: float = setting(0.0, "Average over team-mates this near, where there are positions; 0 for all.", low=0)

    def reads_mean_action(self) -> bool:
        """Return whether the networks read the mean action. A method may let a setting turn it off."""
        return True


def same_step_inputs(batch: Batch, on_first_steps: bool) -> Float[Array, "time sequence agent size"]:
    """`batch.current.previous_actions`, with the mean of each row's own actions in place of the row's before.

    On an episode's first step an agent has seen no mean action, and acts on zeros. Unless `on_first_steps`, those rows
    keep the zeros, so that the values which it acts on there are trained.
    """
    assert batch.previous_actions is not None
    size, earlier, later = batch.team.action_size, batch.previous_actions[:-1], batch.previous_actions[1:]
    inputs = earlier.at[..., -size:].set(later[..., -size:])
    return inputs if on_first_steps else select(batch.steps.first[:-1], earlier, inputs)
