"""Tasks whose values are known, so that a failure names the broken part."""

from types import SimpleNamespace

import jax.numpy as jnp
import pytest
from support.algorithms import EVERY_ALGORITHM, optimised
from support.compiled import Probes
from support.values import first_values

import covey

GAMMA = 0.9


def train(case, out, recurrent):
    states = []
    forgetful = {"previous_action": False} if case.memory == "optional" else {}  # or an action could carry the cue
    run = covey.train(
        case.name,
        Probes,
        out=out,
        steps=case.probe_steps,
        report_every=case.probe_steps,
        algo_options=case.remembering(recurrent) | {"gamma": GAMMA} | forgetful,
        callbacks=[lambda report: states.append(report.state["all"])],
        eval_episodes=256,
        quiet=True,
    )
    algorithm = run._plan.assignment.members[0].algorithm

    def values(kind):
        step = Probes().show(jnp.int32(Probes.KINDS.index(kind)), jnp.int32(0), jnp.int32(0), jnp.zeros(2))
        return first_values(algorithm, states[-1], step).tolist()

    return SimpleNamespace(
        values=values, shares=algorithm.is_cooperative(), recalled=run.evaluation.metrics["recalled"].mean
    )


@pytest.fixture(scope="module", params=EVERY_ALGORITHM)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def plain(case, tmp_path_factory):
    with optimised():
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
def test_values(plain, kind, expected):
    values = plain.values(kind)
    if plain.shares:
        # The value is the team's: the mean of the agents' values.
        expected = [sum(expected) / 2] * len(values)
    assert values == pytest.approx(expected, abs=0.06, rel=0.02)


@pytest.mark.optimised
def test_a_cue_is_recalled_with_memory_and_not_without(case, plain):
    assert plain.recalled == 1 if case.memory == "always" else plain.recalled < 0.75
    if case.memory == "optional":
        assert train(case, "run", recurrent=True).recalled == 1
