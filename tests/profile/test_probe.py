"""What the probe concludes about a task, and the defaults that follow. Nothing here trains."""

import contextlib

import numpy as np
import pytest
from support import profiles
from support.rows import source
from support.runs import covey_command

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.envs.python_env import EVALUATION
from covey.envs.spaces.rows import blank_actions
from covey.envs.stepping.pools import open_pool


def plan(algo, env, options=None, **run):
    return make_plan(algo, env, SettingsLayer(), SettingsLayer(run, {}, options or {}))


def sides(env, options=None, **settings):
    return [side.agents for side in source(env, options, **settings).probed().spec.sides]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"length": 120, "loser": -2.0},
        {"length": 20, "loser": -2.0, "fee": 0.01},
        {"loser": 0.0},
        {"winner": 12.0, "loser": 10.0, "fee": 0.1},
    ],
)
def test_opponents_get_a_side_each(options):
    assert sides(profiles.Contest, options) == [("agent_0",), ("agent_1",)]


@pytest.mark.parametrize("env", ["Strangers", "Alternating", "Courier", "Decoy", "Survival", "Savings", "Messenger"])
def test_agents_that_are_paid_differently_are_not_taken_for_opponents(env):
    assert sides(getattr(profiles, env)) == [("agent_0", "agent_1")]


def test_the_last_one_standing_has_beaten_the_other():
    assert sides(profiles.LastStanding) == [("agent_0",), ("agent_1",)]


@pytest.mark.parametrize(
    ("names", "count"), [(("red_0", "blue_0"), 2), (("wolf_0", "prey_0"), 2), (("picker_0", "packer_0"), 1)]
)
def test_agents_whose_rewards_show_no_conflict_are_judged_by_their_names(names, count):
    assert len(sides(profiles.Strangers, {"possible_agents": names})) == count


def test_one_against_three_makes_two_sides():
    assert sides(profiles.Partners, {"signs": (1, -1, -1, -1)}) == [("player_0",), ("player_1", "player_2", "player_3")]


def test_partners_are_found_by_their_rewards():
    assert sides(profiles.Partners) == [("player_0", "player_2"), ("player_1", "player_3")]


@pytest.mark.parametrize(
    ("env", "names"),
    [
        ("mpe2.simple_tag_v4", ["adversary", "agent"]),
        ("mpe2.simple_spread_v4", ["all"]),
        ("gymnasium:lbforaging:Foraging-5x5-2p-1f-v3", ["all"]),
        ("magent2.environments.battle_v4", ["red", "blue"]),
        (profiles.JaxContest, ["agent_0", "agent_1"]),
    ],
)
def test_the_sides_of_python_and_jax_environments(env, names):
    assert [side.name for side in source(env).probed().spec.sides] == names


@pytest.mark.parametrize("env", ["tag", "mpe2.simple_tag_v4"])
def test_a_method_with_one_reward_gets_a_team_for_each_side(env):
    assert plan("vdn", env).players == {"adversary": "vdn", "agent": "vdn"}
    assert plan("iql", env).players == "iql"
    assert plan("vdn", env, teams=["all"]).players == "vdn"


@pytest.mark.parametrize(
    ("env", "options", "gamma"),
    [
        (profiles.Savings, {"length": 30}, 1.0),
        (profiles.Savings, {"length": 90, "wage": 1.0}, 1.0),
        (profiles.Savings, {"length": 101, "ends_by_the_rules": False}, round(0.95**0.01, 6)),
        (profiles.Alternating, {"length": 30}, 1.0),  # its agents see the time
        (profiles.Alternating, {"length": 30, "ends_by_the_rules": False}, 0.99),
        (profiles.Alternating, {"length": 30, "shows_time": False}, 0.99),
        (profiles.Survival, {"length": 30}, 0.999),
        ("mpe2.simple_spread_v4", {}, 0.99),
    ],
)
@pytest.mark.parametrize("algo", ["mappo", "coma"])
def test_the_default_discount_hides_no_final_payment(algo, env, options, gamma):
    assert plan(algo, env, options).config()["algo"]["gamma"] == gamma


@pytest.mark.parametrize(
    ("algo", "env", "length", "trace"),
    [
        ("mappo", profiles.Savings, 101, 0.99),
        ("mappo", profiles.Savings, 30, 0.8),
        ("mappo", profiles.Alternating, 101, 0.8),
        (covey.MAPPO(gae_lambda=0.5), profiles.Savings, 101, 0.5),
    ],
)
def test_advantages_reach_back_from_a_late_final_payment(algo, env, length, trace):
    assert plan(algo, env, {"length": length}).config()["algo"]["gae_lambda"] == trace


@pytest.mark.parametrize(("other_rewards", "is_raised"), [(0.0, True), (0.1, False)])
def test_training_raises_the_discount_for_a_bonus_only_if_nothing_else_leads_to_it(other_rewards, is_raised):
    found = source(profiles.Alternating, {"shows_time": False})
    two_wins = {"lengths": [2, 200, 90**2 + 110**2], "final_changes": [2, 200], "other_changes": [196, other_rewards]}
    evidence = found.probe.record.evidence(found.spec)._replace(**two_wins)
    assert (found.profile.revised(found.spec, evidence).discount > 0.99) == is_raised


@pytest.mark.parametrize(("ending", "is_raised"), [(-10.0, False), (10.0, True)])
def test_a_penalty_for_a_fall_raises_neither_the_discount_nor_the_trace(ending, is_raised):
    settings = plan("mappo", profiles.Tightrope, {"length": 150, "ending": ending}).config()["algo"]
    assert (settings["gamma"] > 0.99, settings["gae_lambda"] > 0.8) == (is_raised, is_raised)


@pytest.mark.parametrize(
    ("algo", "options", "deadline"),
    [
        ("mappo", {}, 30),
        ("ippo", {}, 30),
        ("mappo", {"shows_time": True}, 0),
        ("mappo", {"ends_by_the_rules": False}, 0),
        (covey.MAPPO(recurrent=True), {}, 0),
    ],
)
def test_the_critic_is_told_of_a_deadline_that_agents_cannot_see(algo, options, deadline):
    options = {"length": 30, "shows_time": False} | options
    assert plan(algo, profiles.Alternating, options).config()["algo"]["deadline"] == deadline


@pytest.mark.parametrize(("length", "std"), [(25, 0.6), (500, 0.25)])
def test_continuous_actions_start_narrower_in_long_episodes(length, std):
    options = {"continuous_actions": True, "max_cycles": length}
    assert plan("mappo", "mpe2.simple_spread_v4", options).config()["algo"]["initial_std"] == std


def test_a_given_discount_stays_and_a_built_in_task_declares_its_own():
    given = plan(covey.MAPPO(gamma=0.9), profiles.Savings, {"length": 30})
    assert given.config()["algo"]["gamma"] == 0.9
    assert [note for note in given.notes if "gamma" in note or not note.startswith("Adapted to this task")] == []
    assert plan("mappo", "reference").config()["algo"]["gamma"] == 0.95


@pytest.mark.parametrize(
    ("env", "found"),
    [
        (profiles.Courier, (True, False)),
        (profiles.Decoy, (False, True)),
        (lambda: profiles.Decoy(fee=0.01), (False, True)),
        (profiles.Survival, (False, False)),
    ],
)
def test_late_and_shared_rewards_are_told_from_a_bonus_for_survival(env, found):
    profile = source(env).profile
    assert (profile.paid_after_leaving, profile.shared_reward) == found


@pytest.mark.parametrize(
    ("env", "options", "pool"),
    [
        (profiles.Hands, {}, 0),
        (profiles.Turns, {}, 16),
        (profiles.Turns, {"is_open": False}, 0),
        (profiles.Turns, {"deals": True}, 0),
        (profiles.Turns, {"length": 14, "sealed": 11}, 0),
        ("pettingzoo:classic/connect_four-v3", {}, 16),
        pytest.param("pgx:kuhn_poker", {}, 0, marks=pytest.mark.ci),
        pytest.param("pgx:tic_tac_toe", {}, 16, marks=pytest.mark.ci),
    ],
)
def test_self_play_seeks_a_mixture_wherever_information_is_hidden(env, options, pool):
    assert plan("ippo", env, options, self_play=True).settings.opponent_pool == pool


def test_any_entry_can_be_assumed_and_a_wrong_one_is_refused():
    assumed = ["hidden_information=false", "paid-after-leaving"]
    found = plan("ippo", profiles.Hands, self_play=True, assume=assumed)
    assert (found.settings.opponent_pool, found.config()["profile"]["keeps_dead"]) == (16, True)
    assert not source(profiles.Courier, assume=["paid_after_leaving=no"]).profile.keeps_dead
    for entry, message in (("hiden_information", "Did you mean"), ("repeatable=maybe", "true or false")):
        with pytest.raises(covey.InputError, match=message):
            source(profiles.Hands, assume=[entry])


@pytest.mark.parametrize("env", [profiles.Weather, profiles.Diary])
def test_an_evaluation_counts_no_episode_twice(env):
    score = covey.evaluate("random", env, episodes=32).teams["all"]
    assert len(set(score.values)) == 32
    assert score.ci95[0] < 50 < score.ci95[1]


def test_a_generator_that_reset_never_seeds_follows_the_seed():
    first, again, other = (
        covey.evaluate("random", profiles.Weather, episodes=3, seed=s).mean_return for s in (0, 0, 1)
    )
    assert first == again != other
    assert (source(profiles.Weather).profile.repeatable, source(profiles.Diary).profile.repeatable) == (True, False)


@pytest.mark.parametrize("env", [profiles.OneMap, "gymnasium:lbforaging:Foraging-5x5-2p-1f-v3"])
def test_an_environment_that_follows_its_seed_is_left_alone(env):
    profile = source(env).profile
    assert (profile.repeatable, profile.reseeded, profile.one_per_process) == (True, False, False)


@pytest.mark.parametrize(
    ("env", "options", "is_shared"),
    [
        (profiles.OneSimulator, {}, True),
        (profiles.OneSimulator, {"noise": 1.0}, True),
        (profiles.Exclusive, {}, True),
        (profiles.HiddenClock, {}, True),
        (profiles.TwoMaps, {}, False),
        (profiles.Diary, {}, False),
        (profiles.Strangers, {}, False),
    ],
)
def test_instances_that_disturb_each_other_are_noticed(env, options, is_shared):
    assert source(env, options).profile.one_per_process == is_shared


def test_a_shared_simulator_is_scored_rightly():
    found = covey.evaluate("random", profiles.OneSimulator, episodes=2)
    assert (found.mean_return, found.lengths.mean) == (20, 20)


def test_check_passes_a_simulator_that_starts_once_in_a_process(capfd):
    status, out, _ = covey_command(capfd, "check", "support.profiles:StartsOnce", "--episodes=2")
    assert (status, "each gets its own" in out) == (0, True)


class Shard(profiles.Strangers):
    def __init__(self, config):
        super().__init__(indices=(config.worker_index, config.vector_index))

    def view(self, agent):
        return np.float32(self.indices)


def test_each_instance_has_indices_of_its_own():
    env, seen = source(Shard).env, []
    for purpose in (0, EVALUATION):
        with contextlib.closing(open_pool(env, 3, 1, 30, purpose)) as pool:
            pool.advance(np.arange(3), *blank_actions(env.spec, (3,)))
            seen += pool.rows.step.observations[0].vector[:, 0].tolist()
    assert seen == [[1, 0], [2, 0], [3, 0], [1, 1], [2, 1], [3, 1]]


@pytest.mark.parametrize("env", [profiles.Marathon, profiles.JaxMarathon])
def test_a_long_episode_is_played_to_its_end_and_an_endless_one_is_refused(env, monkeypatch):
    monkeypatch.setattr("covey.config.environments.building.LONGEST_EPISODE", 10_500)
    assert covey.evaluate("random", env, env_options={"length": 10_100}, episodes=1).mean_return == 1
    monkeypatch.setattr("covey.config.environments.building.LONGEST_EPISODE", 50)
    with pytest.raises(covey.RunError, match="not ended after 50 steps.*--time-limit"):
        covey.evaluate("random", env, env_options={"length": 0}, episodes=2)
    assert covey.evaluate("random", env, env_options={"length": 0}, episodes=1, time_limit=70).lengths.mean == 70


@pytest.mark.parametrize(("length", "advises_limit"), [(4000, False), (0, True)])
def test_check_advises_a_time_limit_only_where_no_episode_ends(length, advises_limit, capfd, monkeypatch):
    monkeypatch.setattr("covey.config.environments.building.LONGEST_EPISODE", 5000)
    monkeypatch.setattr("covey.api.checking._LONGEST_INSPECTED", 100)
    status, out, _ = covey_command(capfd, "check", "support.profiles:Marathon", f"--env.length={length}")
    assert (status, "--time-limit" in out.splitlines()[-1]) == (0, advises_limit)


@pytest.mark.parametrize("broken", ["observation", "reward"])
def test_a_jax_environments_nan_is_named_outside_training_too(broken):
    arguments = {"env": profiles.JaxMarathon, "env_options": {"broken": broken}, "episodes": 2}
    with pytest.raises(covey.RunError, match=f"{broken} for 'agent_1' was not finite"):
        covey.evaluate("random", **arguments)
    with pytest.raises(covey.RunError, match=f"{broken} for 'agent_1' was not finite"):
        covey.record("random", "episodes", **arguments)


def test_the_help_shows_the_values_that_the_run_would_use(capfd):
    def shown(*words):
        return " ".join(covey_command(capfd, "train", "mappo", *words, "--help")[1].split())

    usual, savings = shown("reference"), shown("support.profiles:Savings", "--env.length=30")
    assert "[128,128 (default for this task" in usual
    assert "[0.08 (default for this task" in usual
    assert "[64,64]" in shown("reference", "--steps=10k")
    assert "[1.0 (default for this task" in savings.partition("--algo.gamma")[2].partition("--")[0]
    assert "could not be planned" in shown("spread", "--self-play")
