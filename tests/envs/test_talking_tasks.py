"""The switch riddle and the digit games, and the files that digits come in."""

import gzip
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits

import covey
from covey.core import Action
from covey.envs.tasks.digits import ColourDigit, MultiStepDigits, read_digits
from covey.envs.tasks.switch import Switch

DIGITS = load_digits()


def switch_score(rule):
    """Over all orders of visits. `rule(day, visits, heard)` gives whether to tell, and the bit to write."""
    env = Switch()

    def episode(visitors):
        prison, _ = env.reset(jax.random.key(0))
        prison = prison._replace(visitors=visitors)
        step, written, visits, total, over = env._timestep(prison, 0.0, False), jnp.zeros(4, bool), 0, 0, False
        for day in range(env.days):
            visits += step.observations[0].vector[:, 0]
            tells, bits = rule(day, visits, written[step.links.neighbours[:, 0]])
            written = jnp.append(bits & step.links.can_send, False)
            prison, step = env.step(prison, Action(jnp.broadcast_to(tells, 3)[:, None].astype(int), None), None)
            total, over = total + step.reward * (1 - over), over | step.terminal
        return total, over

    totals, over = jax.jit(jax.vmap(episode))(jnp.array(list(itertools.product(range(3), repeat=6))))
    assert over.all()
    return totals.mean(0).tolist()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda day, visits, heard: ((visits == 1) & heard, heard | ((visits == 1) & (day > 0))), 20 / 27),
        (lambda day, visits, heard: (((day == 4) & (visits == 1)) | ((day == 5) & (visits <= 3)), heard), 130 / 243),
        (lambda day, visits, heard: (day == 5, heard), 13 / 27),
        (lambda day, visits, heard: (False, heard), 0),
    ],
    ids=["one bit", "best in silence", "last day", "never"],
)
def test_known_strategies_get_their_known_scores(rule, expected):
    assert switch_score(rule) == pytest.approx([expected] * 3)


def test_the_prisoners_have_4n_minus_6_days():
    env, days = covey.to_pettingzoo("switch", agents=4), 0
    env.reset(seed=0)
    while env.agents:
        days, terminations = days + 1, env.step(dict.fromkeys(env.agents, 0))[2]
    assert (days, all(terminations.values())) == (10, True)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(lambda digits, colours: colours + digits[::-1], 4), (lambda digits, colours: digits + colours[::-1], 2)],
    ids=["knowing the parity", "knowing the colour"],
)
def test_colour_digit_pays_twice_as_much_for_the_parity(answer, expected):
    deals = np.array(list(itertools.product(range(10), range(10), range(2), range(2)))).reshape(-1, 2, 2)
    assert np.mean([ColourDigit().reward(*state, answer(*state) % 2) for state in deals]) == expected


def test_only_the_last_of_five_steps_counts_and_each_right_answer_pays_half():
    env = covey.to_pettingzoo("multi-step-digits")
    observations, infos = env.reset(seed=3)
    right, wrong = observations["agent_1"].argmax(), (observations["agent_0"].argmax() + 1) % 10
    history = []
    while env.agents:
        before = infos["agent_0"]
        _, rewards, _, _, infos = env.step({"agent_0": right, "agent_1": wrong})
        history.append((before["can_send"], before["action_mask"].sum(), rewards["agent_1"]))
    assert history == [(True, 1, 0)] * 4 + [(False, 10, 0.5)]


def write_idx(path, array, opener=open):
    with opener(path, "wb") as file:
        file.write(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes())
        file.write(array.astype(np.uint8).tobytes())


@pytest.fixture
def _files():
    Path("MNIST/raw").mkdir(parents=True)
    write_idx("MNIST/raw/train-images-idx3-ubyte.gz", DIGITS.images, gzip.open)
    write_idx("MNIST/raw/train-labels-idx1-ubyte.gz", DIGITS.target, gzip.open)
    write_idx("t10k-images.idx3-ubyte", DIGITS.images)
    write_idx("t10k-labels.idx1-ubyte", DIGITS.target)
    write_idx("lonely", DIGITS.images)
    np.savez("keras.npz", x_test=DIGITS.images[:3], x_train=DIGITS.images, y_train=DIGITS.target)
    np.savez_compressed("flat.npz", X=DIGITS.data / 16, y=DIGITS.target.astype(str))
    np.savez("unnamed.npz", DIGITS.images[:, None], np.eye(10)[DIGITS.target])
    np.savez("short.npz", images=DIGITS.images, labels=DIGITS.target[:5])
    np.savez("other.npz", pixels=DIGITS.images)
    np.savez("pickled.npz", images=np.array([{}]), labels=[0])
    Path("cut-images").write_bytes(Path("lonely").read_bytes()[:100])
    Path("page.gz").write_text("<html>Not found</html>")


@pytest.mark.usefixtures("_files")
def test_files_are_read_as_people_have_them():
    names = "MNIST MNIST/raw/train-images-idx3-ubyte.gz t10k-images.idx3-ubyte keras.npz flat.npz unnamed.npz"
    for paths in [*((Path(name), None) for name in names.split()), (Path("lonely"), Path("t10k-labels.idx1-ubyte"))]:
        pictures, digits = read_digits(*paths)
        np.testing.assert_allclose(pictures, DIGITS.images * 255 / 16, atol=0.51)
        np.testing.assert_array_equal(digits, DIGITS.target)


@pytest.mark.usefixtures("_files")
def test_a_file_that_will_not_do_is_refused_with_the_cause():
    causes = {
        "absent.npz": "No such file",
        "lonely": "--env.labels",
        "short.npz": "1,797 labels",
        "other.npz": "pixels",
    }
    causes |= {"pickled.npz": "Object arrays", "cut-images": "should hold 115,008", "page.gz": "neither"}
    for name, cause in causes.items():
        with pytest.raises(covey.InputError, match=cause):
            covey.train("dial", "colour-digit", env_options={"images": name})


@pytest.mark.usefixtures("_files")
def test_a_picture_lies_in_its_colours_channel_and_is_drawn():
    env = ColourDigit(images="keras.npz")
    state, step = jax.device_get(env.reset(jax.random.key(1)))
    for picture, card, colour in zip(step.observations[0].images[0], state.shown, state.colours, strict=True):
        np.testing.assert_allclose(picture[..., colour], DIGITS.images[card] * 255 / 16, atol=0.51)
        assert not picture[..., 1 - colour].any()
    assert env.render(state).std() > 0
    assert MultiStepDigits(images="keras.npz").spec.roles[0].observation.images[0].shape == (8, 8, 1)


@pytest.mark.slow
@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_dial_learns_to_tell_the_parity_of_a_picture(monkeypatch, seed):
    run = covey.train("dial", "colour-digit", steps=200_000, seed=seed, env_options={"images": "keras.npz"}, quiet=True)
    path = run.path.resolve()
    monkeypatch.chdir("MNIST")
    assert covey.evaluate(path, episodes=1000).mean_return > 2.5  # telling the colour gets 2
