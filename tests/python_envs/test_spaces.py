"""Every fixed-size space, masks in every form, and images."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from support.hosted import Masked, Pictures, Spaced
from support.rows import rows, source

import covey
from covey.core import ImageSpec
from covey.envs.spaces.codecs import ActionCodec, ContractError, ObservationCodec
from covey.envs.spaces.descriptions import describe

pytestmark = pytest.mark.usefixtures("brief_probe")
MOST = np.finfo("f").max
SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Discrete(3, start=10),
    spaces.Discrete(1),
    spaces.Discrete(4, dtype=np.int32),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, -1], [0, 7]]),
    spaces.MultiBinary([2, 2]),
    spaces.Box(-1, 1, ()),
    spaces.Box(0.1, 0.3, (2, 3), np.float64),
    spaces.Box(-2, 2, (2,), np.int16),
    spaces.Box(0, 3, (), np.int64),
    spaces.Box(0, 1000, (2,), np.int32),
    spaces.Box(0, 1, (3,), bool),
    spaces.Box(np.float32([0, -100, 2, 0, -np.inf]), np.float32([1, 5, 2, np.inf, np.inf])),
    spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    spaces.Dict(b=spaces.Dict(z=spaces.MultiBinary(2), y=spaces.Box(3, 4, (1,))), a=spaces.Tuple([spaces.Discrete(5)])),
]


@pytest.mark.parametrize("space", [*SPACES, spaces.Box(-MOST, MOST, (2,))], ids=str)
def test_every_action_is_a_member_of_its_space(space):
    assert rows(lambda: Spaced(action=space), 30).last.sum() == 5  # the environment asserts membership


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_observations_are_flattened_as_gymnasium_does(space):
    codec = ObservationCodec(json.loads(json.dumps(describe(space, action=False))))
    vector = np.full(codec.spec.size, 9, np.float32)
    for _ in range(5):
        value = space.sample()
        codec.encode(dict(reversed(value.items())) if isinstance(value, dict) else value, vector, [])
        np.testing.assert_allclose(vector, spaces.flatten(space, value), rtol=1e-6)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Sequence(spaces.Discrete(2)),
        spaces.Text(5),
        spaces.Graph(spaces.Discrete(2), None),
        spaces.Dict(deep=spaces.OneOf([spaces.Discrete(2)])),
    ],
    ids=lambda space: type(space).__name__,
)
def test_spaces_of_no_fixed_size_are_refused(space):
    with pytest.raises(covey.InputError, match=r"'agent_0'.*no fixed size.*pad"):
        source(lambda: Spaced(action=space))


@pytest.mark.parametrize("where", ["observation", "info"])
@pytest.mark.parametrize("form", [np.int8, np.bool_, np.float32, list, tuple])
def test_masks_are_read_in_every_form(where, form, caplog):
    steps = rows(lambda: Masked(where, form), 12)
    cues = steps.observations[0].vector[..., 0]
    expected = np.stack([cues == 0, cues == 1, cues < 2], -1) | steps.last[:, None, None]
    assert (steps.mask[:, :, 0] == expected).all()
    assert steps.observations[0].vector.shape[-1] == 2
    assert not caplog.text  # an all-zero mask on the final step is normal


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [[0, 1, 0], [1, 0, 1]]),
        (spaces.MultiDiscrete([2, 3]), np.int8([0, 1, 1, 0, 1]), [[0, 1, 0], [1, 0, 1]]),
        (spaces.MultiBinary(2), np.int8([1, 2]), [[0, 1, 0], [1, 1, 0]]),
        (
            spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.Discrete(3)),
            {"c": [0, 0, 1], "b": None, "a": None},
            [[1, 1, 0], [0, 0, 1]],
        ),
    ],
)
def test_masks_of_multi_part_actions(space, mask, expected):
    codec, out = ActionCodec(describe(space, action=True)), np.zeros((2, 3), bool)
    assert codec.read_mask(mask, out)
    assert out.tolist() == expected
    with pytest.raises(ContractError, match="action_mask: expected 2"):
        codec.read_mask(np.ones(7), out)


def test_the_pettingzoo_tutorials_habits_are_taken_unless_a_value_is_lost():
    class Tutorial(Spaced):
        def observations(self):
            return {agent: {"observation": (0, 2), "action_mask": [1, 0]} for agent in self.agents}

    steps = rows(lambda: Tutorial(spaces.MultiDiscrete([2, 3])), 1)
    assert steps.observations[0].vector[0, 0].tolist() == [1, 0, 0, 0, 1]
    assert steps.mask[0, 0, 0].tolist() == [True, False]
    with pytest.raises(covey.InputError, match="expected 0 to 1, got 2. Widen the space"):
        source(lambda: Tutorial(spaces.MultiDiscrete([2, 2])))


def test_images_stay_bytes_and_can_be_shrunk():
    whole, small = (rows(Pictures, 1, image_size=size).observations[0].images[0][0, 0] for size in (0, 20))
    assert (whole.dtype, whole.shape, small.dtype, small.shape) == (np.uint8, (40, 32, 3), np.uint8, (20, 16, 3))
    assert (small == whole[::2, ::2]).all()


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(0, 255, (3, 20, 30), np.uint8), (ImageSpec((20, 30, 3)),)),
        (spaces.Box(0, 255, (20, 30), np.uint8), (ImageSpec((20, 30, 1)),)),
        (spaces.Box(0, 1, (20, 30, 5)), (ImageSpec((20, 30, 5), "float32"),)),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), ()),
    ],
)
def test_what_counts_as_an_image(space, expected):
    assert source(lambda: Spaced(space)).spec.roles[0].observation.images == expected
