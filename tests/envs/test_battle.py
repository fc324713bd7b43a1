"""The battle beside the real MAgent2, and the view that policies are trained on."""

import jax
import numpy as np
import pytest
from magent2.environments import battle_v4

import covey
from covey.core import Action, Team
from covey.envs.tasks.battle.layout import ATTACKS, MIRRORED, MOVES, STAY
from covey.envs.tasks.battle.rusher import Rusher
from covey.envs.tasks.battle.task import Battle
from covey.registry import make_wrapper

slow = pytest.mark.slow


class Shuffler:
    """MAgent2's order of attacks on Linux, from its Lehmer generator."""

    def __init__(self, seed):
        self.state = seed

    def ranks(self, attacking):
        order = np.flatnonzero(attacking).tolist()
        for k in range(len(order)):
            self.state = self.state * 16807 % (2**31 - 1)
            other = self.state % (k + 1)
            order[k], order[other] = order[other], order[k]
        return np.argsort(order + np.flatnonzero(~attacking).tolist())


def brawl(armies, generator):
    """Mostly go for the nearest enemy."""
    cells, alive, sides = armies.cells, armies.alive, np.arange(len(armies.alive)) < len(armies.alive) // 2
    offsets = cells[None] - cells[:, None]
    gaps = np.where(alive[None] & (sides[None] != sides[:, None]), (offsets**2).sum(-1), np.inf)
    nearest = offsets[np.arange(len(cells)), gaps.argmin(1)][:, None]
    strikes, moves = (nearest == ATTACKS[None]).all(-1), ((nearest - MOVES[None]) ** 2).sum(-1).argmin(1)
    chosen = np.where(strikes.any(1), len(MOVES) + strikes.argmax(1), moves)
    return np.where(generator.random(len(cells)) < 0.75, chosen, generator.integers(21, size=len(cells)))


def side_by_side(task, steps):
    """The twin's field and step, and the original with its outcome, after the reset and after each step."""
    options = {key: value for key, value in task.values().items() if key not in ("view", "melee", "training_cycles")}
    real, shuffler, generator = battle_v4.parallel_env(**options), Shuffler(7), np.random.default_rng(0)
    observations, _ = real.reset(seed=7)
    real.unwrapped.team_sizes = [len(task.start) // 2] * 2  # or on its first step blue would take red's actions
    field, step = jax.device_get(jax.jit(task.reset)(None))
    yield field, step, real, (observations, {}, {}, {})
    fight = jax.jit(lambda *arguments: (after := task.fight(*arguments), task._timestep(after)))
    while real.agents and (steps := steps - 1):
        actions = brawl(field.armies, generator)
        outcome = real.step({agent: actions[task.spec.places[agent]] for agent in real.agents})
        field, step = jax.device_get(
            fight(field, actions, shuffler.ranks(field.armies.alive & (actions >= len(MOVES))))
        )
        yield field, step, real, outcome[:4]


@pytest.mark.parametrize(
    ("options", "steps", "wiped_out"),
    [
        ({"map_size": 20, "extra_features": True}, 200, True),
        ({"map_size": 25, "minimap_mode": False, "max_cycles": 12, "step_reward": 0.1, "dead_penalty": -3}, 200, False),
        pytest.param({}, 200, True, marks=slow),
        pytest.param({"map_size": 100, "minimap_mode": False}, 20, False, marks=slow),
    ],
    ids=["every feature", "time limit", "default", "moves by bands"],
)
def test_the_twin_agrees_with_magent2(options, steps, wiped_out):
    task = Battle(**options)
    for _, step, real, (observations, rewards, terminations, truncations) in side_by_side(task, steps):
        seen = np.concatenate([observation.images[0] for observation in step.observations])
        slots = [task.spec.places[agent] for agent in observations]
        np.testing.assert_allclose(seen[slots], list(observations.values()), atol=1e-6)
        if rewards:
            np.testing.assert_allclose(step.reward[slots], list(rewards.values()), atol=1e-6)
            assert (~step.alive[slots]).tolist() == list(terminations.values())
            assert step.last == (step.terminal or all(truncations.values()))
        if not step.terminal:
            np.testing.assert_allclose(step.state.images[0], real.state(), atol=1e-6)
    assert step.terminal == wiped_out
    assert min(step.metrics.values()) > 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"view": "full", "extra_features": True}, marks=slow),
        pytest.param({"minimap_mode": False}, marks=slow),
    ],
    ids=str,
)
def test_the_lens_makes_of_magent2s_observations_what_training_sees(options):
    task = Battle(map_size=20, **options)
    trained = task.as_trained()
    wrapper, view = make_wrapper(trained.wrapper), jax.jit(trained._timestep)
    for field, _, _, (observations, *_) in side_by_side(task, 15):
        step, (seen, infos) = jax.device_get(view(field)), wrapper.observe(observations)
        expected = jax.tree.map(lambda *sides: np.concatenate(sides), *step.observations)
        for agent, slot in task.spec.places.items():
            if step.alive[slot]:
                for ours, theirs in zip(jax.tree.leaves(seen[agent]), jax.tree.leaves(expected), strict=True):
                    np.testing.assert_allclose(ours, theirs[slot], atol=1e-4)
                assert not task.minimap_mode or infos[agent]["position"].tolist() == field.armies.cells[slot].tolist()
        assert not task.minimap_mode or wrapper.measure(observations, task.spec.size) == step.metrics
    assert wrapper.act({"red_0": 4, "blue_0": 4, "blue_1": 16}) == {"red_0": 4, "blue_0": 8, "blue_1": 17}


def test_mirror_images_look_alike_and_act_alike():
    task = Battle(map_size=26)  # whose bins lie evenly
    red = task.start[: len(task.start) // 2] + np.array([[2, 1]])
    field = jax.jit(task.deployed)(np.concatenate([red, red * np.array([[-1, 1]]) + np.array([[25, 0]])]), 9)
    actions = Action(np.tile(np.arange(len(red)) % 13, 2)[:, None], None)
    _, step = jax.device_get(jax.jit(task.as_trained().step)(field, actions, jax.random.key(0)))
    ours, theirs = (observation.vector[:, :114] for observation in step.observations)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert MIRRORED[MIRRORED].tolist() == list(range(21))


def test_rusher_strikes_what_is_adjacent_and_else_closes_in_by_a_free_cell():
    task = Battle(map_size=15)
    cells = np.array([[3, 3], [5, 3], [9, 9], [6, 4], [12, 3], [9, 13]])  # red, then blue
    env = task.as_trained()
    step = jax.jit(lambda cells: env._timestep(task.deployed(cells, 9)))(cells)
    red, blue = (Team.of(env.spec, side.name, side.agents) for side in env.spec.sides)
    offsets = np.concatenate([MOVES, ATTACKS])
    played = [
        np.asarray(jax.jit(lambda s, t=team: Rusher().play(t, t.view(s)))(step).discrete)[:, 0] for team in (red, blue)
    ]
    assert offsets[played[0]].tolist() == [[1, 1], [1, 1], [0, 2]]
    assert offsets[MIRRORED[played[1]]].tolist() == [[-1, -1], [0, 2], [0, -2]]
    assert [(actions > 12).tolist() for actions in played] == [[False, True, False], [True, False, False]]
    assert STAY not in np.concatenate(played)


@pytest.mark.slow
def test_only_training_starts_in_a_melee():
    env, keys = Battle(map_size=20).as_trained(), jax.random.split(jax.random.key(0), 40)
    fields = jax.jit(jax.vmap(lambda key: env.reset_for_training(key)[0]))(keys)
    cells = np.asarray(fields.armies.cells)
    moved = abs(cells - Battle(map_size=20).start[None]).max((1, 2))
    assert (10 < (moved > 2).sum() < 30, 2 in moved) == (True, True)
    assert all(len(np.unique(one, axis=0)) == 24 for one in cells)
    assert (fields.left[0], env.reset(keys[0])[0].left) == (50, 400)
    with pytest.raises(covey.InputError, match="rusher plays one side"):
        covey.evaluate({"adversary": "rusher", "agent": "random"}, "tag")
