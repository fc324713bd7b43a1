"""Tasks whose values are known, so that a failure names the broken part."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from support.algorithms import EVERY_ALGORITHM
from support.compiled import Probes

import covey
from covey.parts.arrays import index

GAMMA = 0.9


def first_values(state, kind):
    """Each agent's value at the start of a probe."""
    step = Probes().show(jnp.int32(Probes.KINDS.index(kind)), jnp.int32(0), jnp.int32(0), jnp.zeros(2))
    steps = index(step._replace(first=jnp.array(True)), (None, None))
    critic = state.weights.critic
    _, outputs = critic(critic.network.initial_hidden((1,)), steps, state.normaliser(steps), state.reader)
    return state.returns.restore(state.weights.actor.team, outputs)[0, 0]


def train(case, out, recurrent):
    states = []
    run = covey.train(
        case.name,
        Probes,
        out=out,
        steps=120_000,
        report_every=120_000,
        algo_options=case.small | {"gamma": GAMMA, "recurrent": recurrent},
        callbacks=[lambda report: states.append(report.state["all"])],
        eval_episodes=256,
        quiet=True,
    )
    value = jax.jit(first_values, static_argnums=1)
    return SimpleNamespace(
        values=lambda kind: value(states[-1], kind).tolist(), recalled=run.evaluation.metrics["recalled"].mean
    )


@pytest.fixture(scope="module", params=EVERY_ALGORITHM)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def feed_forward(case, tmp_path_factory):
    return train(case, tmp_path_factory.mktemp("probes") / "run", recurrent=False)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("constant", [1, 1]),
        ("delayed", [GAMMA**2] * 2),
        ("time limit", [10, 10]),
        ("termination", [4.0951] * 2),
        ("death", [GAMMA**3, -GAMMA]),
    ],
)
def test_values(feed_forward, kind, expected):
    assert feed_forward.values(kind) == pytest.approx(expected, abs=0.06, rel=0.02)


def test_a_cue_is_recalled_with_memory_and_not_without(case, feed_forward):
    assert train(case, "run", recurrent=True).recalled == 1
    assert feed_forward.recalled < 0.75
