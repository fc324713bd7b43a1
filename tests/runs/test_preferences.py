"""`policy.probabilities` and `policy.values`."""

import shutil

import jax
import numpy as np
import pytest
from support.stored import STORED

import covey

slow = pytest.mark.slow


def first_observations(task, **options):
    return covey.to_pettingzoo(task, **options).reset(seed=0)[0]


@pytest.mark.parametrize(
    ("run", "task", "options"),
    [
        ("mappo", "spread", {}),
        ("qplex-and-pqn", "adversary", {}),
        pytest.param("dial", "spread", {}, marks=slow),
        pytest.param("ic3net-and-coma", "adversary", {}, marks=slow),
        pytest.param("tarmac-and-facmac", "adversary", {}, marks=slow),
        pytest.param("action-critic", "spread", {}, marks=slow),
        pytest.param("mfq", "battle", {"map_size": 12}, marks=slow),
    ],
)
def test_probabilities_are_what_act_draws_from_and_change_no_memory(run, task, options):
    policy, seen = covey.load(STORED / "format-2" / run, sample=True), first_observations(task, **options)
    expected, draws = policy.probabilities(seen), []
    for seed in range(1500):
        policy.reset(seed)
        draws.append(policy.act(seen))
    for agent, probabilities in expected.items():
        counts = np.bincount([draw[agent] for draw in draws], minlength=len(probabilities))
        np.testing.assert_allclose(counts / len(draws), probabilities, atol=0.045)
    after_one_step = policy.probabilities(seen)
    np.testing.assert_equal(policy.probabilities(seen), after_one_step)
    if run == "mappo":
        assert not np.array_equal(after_one_step["agent_0"], expected["agent_0"])


@pytest.mark.parametrize("run", ["unshared-mappo", pytest.param("mat-and-masac", marks=slow)])
def test_a_gaussians_parameters_are_in_the_spaces_own_units(run):
    task, agent = ("reference", "agent_0") if run == "unshared-mappo" else ("adversary", "adversary_0")
    policy, seen = covey.load(STORED / "format-2" / run, sample=True), first_observations(task, continuous_actions=True)
    found, draws = policy.probabilities(seen)[agent], []
    for seed in range(1500):
        policy.reset(seed)
        draws.append(policy.act(seen)[agent])
    quartiles = found["mean"][None] + np.array([[-0.6745], [0], [0.6745]]) * found["std"][None]
    quartiles = 0.5 + 0.5 * np.tanh(2 * quartiles - 1) if "tanh" in found else quartiles.clip(0, 1)
    np.testing.assert_allclose(np.quantile(draws, [0.25, 0.5, 0.75], 0), quartiles, atol=0.05)


@pytest.mark.ci
def test_values_are_in_the_rewards_units_and_an_illegal_choice_has_none():
    payoff = [[300, 100], [200, 0]]
    run = covey.train("vdn", "matrix", steps=8000, env_options={"payoff": payoff}, eval_episodes=2, quiet=True)
    policy, seen = covey.load(run), first_observations("matrix", payoff=payoff)
    rows, columns = policy.values(seen).values()
    np.testing.assert_allclose(rows[:, None] + columns[None], payoff, atol=10)
    pure = policy.pure
    step = pure.timestep(np.stack(list(seen.values())), first=True)
    values = pure.act_and_value(pure.initial_memory(), step, jax.random.key(0))[2]
    np.testing.assert_allclose(values["all"], [300, 300], atol=10)
    masked = {"agent_0": {"action_mask": [0, 1]}}
    assert policy.values(seen, masked)["agent_0"][0] == -np.inf
    assert policy.probabilities(seen, masked)["agent_0"].tolist() == [0, 1]


@slow
def test_a_frozen_part_of_a_team_has_the_probabilities_that_it_had_in_the_whole():
    whole, seen = covey.train("iql", "adversary", steps=500, quiet=True), first_observations("adversary")
    mixed = covey.train({"adversary": "ippo", "agent": whole}, "adversary", steps=500, quiet=True)
    own = {"agent_1": seen["agent_1"]}
    for method in ("probabilities", "values"):
        found, expected = (getattr(covey.load(run), method)(own)["agent_1"] for run in (mixed, whole))
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_policy_with_no_values_says_so():
    with pytest.raises(covey.InputError, match="mappo.*no action values"):
        covey.load(STORED / "format-1" / "mappo").values(first_observations("spread"))


@slow
def test_an_older_run_has_values_up_to_a_factor(caplog):
    policy, seen = covey.load(shutil.copytree(STORED / "format-1" / "ow-qmix", "run")), first_observations("spread")
    assert {agent: values.argmax() for agent, values in policy.values(seen).items()} == policy.act(seen)
    assert "up to a factor" in caplog.text
