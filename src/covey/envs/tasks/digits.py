"""Two games in which each of two agents must tell the other about a digit that only it sees."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray
from numpy.typing import NDArray

from covey.core.settings import setting
from covey.core.specs import ActionSpec, EnvSpec, ImageSpec, LinkSpec, ObservationSpec, Role
from covey.core.steps import Action, Observation, TimeStep
from covey.envs.canvas import Canvas
from covey.envs.tasks.mnist import read_digits
from covey.envs.tasks.task import Task
from covey.errors import InputError

_DIGITS = 10
_TINTS = ((0.8, 0.15, 0.15), (0.1, 0.55, 0.2))


class DigitsState(NamedTuple):
    shown: Int[Array, " agent"]  # which picture each has or, with no pictures, which digit
    colours: Int[Array, " agent"]
    time: Int[Array, ""]
    answers: Int[Array, " agent"]


class DigitGame(Task):
    """Agents speak on every step but the last, and act only on the last."""

    length: ClassVar[int]
    colours: ClassVar[int]
    answers: ClassVar[int]

    images: str = setting("", "An MNIST file, IDX or npz, or its folder. With none, agents see digits as labels.")
    labels: str = setting("", "An IDX file's labels, if they are not beside it under the usual name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.labels and not self.images:
            raise InputError("labels belong to a file of pictures. Name that with --env.images.")
        for name in ("images", "labels"):  # so that a run finds them from any folder
            if path := getattr(self, name):
                object.__setattr__(self, name, str(Path(path).expanduser().resolve()))

    @abstractmethod
    def reward(self, digits: Array, colours: Array, answers: Array) -> Array: ...

    @cached_property
    def spec(self) -> EnvSpec:
        seen = ObservationSpec(self.colours * _DIGITS)
        if self._pictures_and_digits:
            _, height, width = self._pictures_and_digits[0].shape
            seen = ObservationSpec(0, (ImageSpec((height, width, self.colours)),))
        role = Role("agent", ("agent_0", "agent_1"), seen, ActionSpec((self.answers,)))
        return EnvSpec((role,), masked=True, links=LinkSpec(can_send=True))

    def reset(self, key: PRNGKeyArray) -> tuple[DigitsState, TimeStep]:
        count = len(self._pictures_and_digits[1]) if self._pictures_and_digits else _DIGITS
        shown, colours = jnp.divmod(jax.random.randint(key, (2,), 0, count * self.colours), self.colours)
        state = DigitsState(shown, colours, jnp.zeros((), jnp.int32), jnp.zeros(2, jnp.int32))
        return state, self._timestep(state, jnp.zeros(()))

    def step(self, state: DigitsState, actions: Action, key: PRNGKeyArray) -> tuple[DigitsState, TimeStep]:
        state = state._replace(time=state.time + 1, answers=actions.discrete[:, 0])
        digits = jnp.asarray(self._pictures_and_digits[1])[state.shown] if self._pictures_and_digits else state.shown
        return state, self._timestep(
            state, self.reward(digits, state.colours, state.answers) * (state.time == self.length)
        )

    def render(self, state: DigitsState) -> NDArray[np.uint8]:
        canvas = Canvas(-1, 1)
        for x, shown_index, colour, answer in zip((-0.5, 0.5), state.shown, state.colours, state.answers, strict=True):
            tint = _TINTS[colour] if self.colours > 1 else (0, 0, 0)
            canvas.square((x, 0.2), 0.42, (0.95, 0.95, 0.93))
            if self._pictures_and_digits:
                canvas.stamp((x, 0.2), 0.4, self._pictures_and_digits[0][shown_index], tint)
            else:
                canvas.label((x, 0.2), str(shown_index), 0.6, tint)
            if state.time == self.length:
                canvas.label((x, -0.4), f"answers {answer}", 0.12)
        canvas.caption([f"Step {state.time + 1} of {self.length}" if state.time < self.length else "The end"])
        return canvas.pixels()

    @cached_property
    def _pictures_and_digits(self) -> tuple[NDArray[np.uint8], NDArray[np.int32]] | None:
        return read_digits(Path(self.images), Path(self.labels) if self.labels else None) if self.images else None

    def _timestep(self, state: DigitsState, reward: Array) -> TimeStep:
        if self._pictures_and_digits:
            channels = jax.nn.one_hot(state.colours, self.colours, dtype=jnp.uint8)
            pictures = jnp.asarray(self._pictures_and_digits[0])[state.shown, ..., None] * channels[:, None, None]
            seen = Observation(jnp.zeros((2, 0)), (pictures,))
        else:
            seen = Observation(jax.nn.one_hot(state.colours * _DIGITS + state.shown, self.colours * _DIGITS))
        answering = state.time == self.length - 1
        mask = jnp.tile(answering | (jnp.arange(self.answers) == 0), (2, 1))
        return self.timestep([seen], mask=mask, reward=reward, terminal=state.time == self.length, can_send=~answering)


class ColourDigit(DigitGame):
    """Each agent has one bit to tell of a coloured digit: its parity is worth twice its colour."""

    length, colours, answers = 2, 2, 2

    def reward(self, digits: Array, colours: Array, answers: Array) -> Array:
        def sign(exponent: Array) -> Array:
            return 1 - 2 * (exponent % 2)

        return (2 * sign(answers + colours + digits[::-1]) + sign(answers + digits + colours[::-1])).sum()


class MultiStepDigits(DigitGame):
    """Each agent must spell out its digit in four messages of one bit."""

    length, colours, answers = 5, 1, _DIGITS

    def reward(self, digits: Array, colours: Array, answers: Array) -> Array:
        return (answers == digits[::-1]).mean()
