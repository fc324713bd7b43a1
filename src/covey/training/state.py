"""The state of a run."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core import Progress, TimeStep
from covey.core.totals import EpisodeTotals
from covey.play.assignment import ByTeam
from covey.play.seeds import as_key

NOISE, ENVIRONMENT, UPDATE = _PURPOSES = range(3)  # of a key
_WORD = 2**24  # steps are counted in two words, because one int32 overflows in a long run


class RunState(NamedTuple):
    """A whole run as one tree."""

    root_key: Array
    iteration: Array
    steps: Array  # high and low word
    learners: ByTeam  # each algorithm's state
    memories: ByTeam
    step: TimeStep  # where each environment stands
    running: EpisodeTotals
    worlds: Any  # the states of JAX environments

    def key(self, purpose: int) -> PRNGKeyArray:
        return jax.random.fold_in(as_key(self.root_key), len(_PURPOSES) * (self.iteration + 1) + purpose)

    def progress(self, total: Array) -> Progress:
        return Progress(self.steps[0] * float(_WORD) + self.steps[1], total)

    def after(self, taken: Array | int) -> "RunState":
        """The state in the next iteration, once so many more steps have been taken."""
        steps = jnp.stack(jnp.divmod(self.steps[1] + taken, _WORD)).at[0].add(self.steps[0])
        return self._replace(iteration=self.iteration + 1, steps=steps)


def steps_taken(words: Array) -> int:
    """`RunState.steps` as one number."""
    high, low = np.asarray(words).tolist()
    return int(high * _WORD + low)
