"""Ratios that need no peer's trainer, each from two sides measured in turns. Run it on a quiet machine."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from magent2.environments import battle_v4
from python_env_speed import bare_rate

import covey
from covey.core import Action, Progress, Rollout, Team
from covey.envs.tasks.battle.task import Battle
from covey.envs.tasks.particles.tasks import Spread
from covey.runtime.compiling import jit

ROUNDS = 3
SILENT = dict.fromkeys(("report_every", "eval_every", "checkpoint_every"), "1B")


def compare(title: str, first: Callable[[], float], second: Callable[[], float]) -> None:
    pairs = [(first(), second()) for _ in range(ROUNDS)]
    ratios, (a, b) = sorted(a / b for a, b in pairs), map(statistics.median, zip(*pairs, strict=True))
    print(f"{title}: {statistics.median(ratios):.2f}× ({ratios[0]:.2f} to {ratios[-1]:.2f}); {a:,.1f} and {b:,.1f}")


def calls_a_second(function: Callable[[], object]) -> float:
    jax.block_until_ready(function())
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < 2:
        jax.block_until_ready(function())
        calls += 1
    return calls / seconds


def training_rate(steps: int = 1_000_000, **settings: object) -> float:
    """Without compiling the trainer."""
    with tempfile.TemporaryDirectory() as out:
        last = covey.train(covey.MAPPO(network="mlp"), "spread", steps=steps, out=out, quiet=True, **settings).metrics[
            -1
        ]
    return last["steps"] / last["seconds"]


def against_mpe2() -> None:
    compare("Training against bare mpe2, in steps/s", lambda: training_rate(2_000_000), bare_rate)


def overhead() -> None:
    title = "With logging, evaluation and checkpoints against without, in steps/s"
    compare(title, lambda: training_rate(2_000_000), lambda: training_rate(2_000_000, **SILENT))


def environments() -> None:
    many = {"num_envs": 640, "rollout_steps": 16_640}
    compare("Ten times the environments, in steps/s", lambda: training_rate(algo_options=many), training_rate)


def steps() -> None:
    wide = {"hidden": (128, 128)}  # by default, the shorter run would have narrower layers
    compare(
        "Ten times the steps, in steps/s",
        lambda: training_rate(2_000_000, algo_options=wide),
        lambda: training_rate(200_000, algo_options=wide),
    )
    megabytes = []
    training_rate(2_000_000, callbacks=[lambda _: megabytes.append(psutil.Process().memory_info().rss / 1e6)])
    print(f"Memory after a tenth of a run and at its end: {megabytes[9]:.0f} and {megabytes[-1]:.0f} MB")


def matrix_share() -> None:
    algorithm, env = covey.IPPO(hidden=(128, 128), previous_action=False), Spread()
    team, shape, key = Team.of(env.spec), algorithm.rollout_shape, jax.random.key(0)
    steps = jax.jit(jax.vmap(jax.vmap(env.reset)))(jax.random.split(key, (shape.length + 1, shape.envs)))[1]
    state, progress = jax.jit(lambda: algorithm.init(team, shape, key))(), Progress(jnp.zeros(()), jnp.ones(()))
    policy = algorithm.policy(state, progress)
    act = jax.vmap(jax.vmap(lambda step: policy.act(policy.initial_memory(), step, None, "greedy")[1:]))
    actions, extras = jax.jit(act)(jax.tree.map(lambda x: x[:-1], steps))
    rollout = Rollout(steps, actions, {team.name: extras})
    update = jit(lambda state, rollout: algorithm.update(state, rollout, {}, progress, key))
    # A weight costs a multiplication and an addition forward, and twice that backward; the first layer's half as much.
    networks = [part.network.body.roles[0] for part in state.weights]
    forward = [2 * sum(layer.weight.size for layer in (*each.layers, each.head)) for each in networks]
    a_pass = 3 * sum(forward) - 2 * sum(each.layers[0].weight.size for each in networks)
    flops = shape.length * shape.envs * team.size * (algorithm.epochs * a_pass + forward[1])
    square, product = jnp.ones((2048, 2048)), jax.jit(jnp.matmul)
    compare(
        "A 128-wide update against one large matrix product, in GFLOP/s",
        lambda: flops / 1e9 * calls_a_second(lambda: update(state, rollout)),
        lambda: 2 * 2048**3 / 1e9 * calls_a_second(lambda: product(square, square)),
    )


def battle() -> None:
    length, envs, env = 50, 16, Battle().as_trained()
    choices = np.random.default_rng(0).integers(21, size=(length, envs, 128, 1), dtype=np.int32)

    @jit
    def play(key: jax.Array, choices: jax.Array) -> object:
        def step(carry: tuple, row: tuple) -> tuple:
            return jax.vmap(env.step)(carry[0], Action(row[0], None), row[1]), None

        keys = jax.random.split(key, (length, envs))
        return jax.lax.scan(step, jax.vmap(env.reset)(keys[0]), (choices, keys))[0]

    real = battle_v4.parallel_env(map_size=40, minimap_mode=True)

    def play_raw() -> None:
        real.reset()
        for row in choices[:, 0, :, 0].reshape(length, 2, -1):
            for handle, own in zip(real.handles, row, strict=True):
                real.env.get_observation(handle)
                real.env.set_action(handle, own[: real.env.get_num(handle)])
            real.env.step()
            for handle in real.handles:
                real.env.get_reward(handle)
            real.env.clear_dead()

    compare(
        "The battle with its compact view against MAgent2's raw engine, in steps/s",
        lambda: length * envs * calls_a_second(lambda: play(jax.random.key(0), choices)),
        lambda: length * calls_a_second(play_raw),
    )


if __name__ == "__main__":
    for measure in (against_mpe2, overhead, environments, steps, matrix_share, battle):
        if measure.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            measure()
