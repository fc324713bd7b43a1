"""An exported policy, played by onnxruntime through the example, takes the actions that `policy.act` takes."""

import json
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from magent2.environments import battle_v4
from support.algorithms import CASES
from support.compiled import Course
from support.exporting import OnnxPolicy, compare, exported, shaken
from support.runs import covey_command
from support.stored import STORED

import covey

SMALL = {case.name: case for case in CASES}
slow = pytest.mark.slow
OTHER_POLICIES = ("dial", "maddpg", "qmix", "seac", "rial", "mfq", "mat", "masac", "ic3net", "tarmac")


@pytest.mark.parametrize("name", ["mappo", *(pytest.param(name, marks=slow) for name in OTHER_POLICIES)])
def test_a_team_acts_alike_through_masks_deaths_and_memory(name):
    case = SMALL[name]
    run = shaken(name, Course, algo_options=case.remembering(True), env_options={"continuous": case.continuous})
    assert compare(covey.load(run), exported(run), covey.to_pettingzoo(Course(continuous=case.continuous))) > 1


@slow
@pytest.mark.parametrize("options", [{"team": "blue"}, {}], ids=str)
def test_a_mean_field_army_takes_magent2s_own_observations(options):
    run = shaken("mfq", "battle", self_play=True, env_options={"map_size": 20, "max_cycles": 30})
    env = battle_v4.parallel_env(map_size=20, max_cycles=30, minimap_mode=True)
    model = exported(run, **options)
    assert model.memory["mean_action"].shape == (12, 21)
    assert compare(covey.load(run), model, env, episodes=2) > 4


@slow
def test_one_agent_is_told_the_mean_action():
    run = shaken("mfac", "gaussian-squeeze", env_options={"agents": 5}, algo_options={"sample": False})
    model = exported(run, agent="agent_3")
    assert [tensor["name"] for tensor in model.about["outputs"]] == ["discrete"]

    def tell(actions):
        others = [action for agent, action in actions.items() if agent != "agent_3"]
        model.memory["mean_action"] = np.eye(10, dtype=np.float32)[others].mean(0)[None]

    env = covey.to_pettingzoo("gaussian-squeeze", agents=5)
    assert compare(covey.load(run), model, env, after_step=tell) > 1


@slow
def test_lone_talkers_that_pass_on_their_messages_act_as_the_team_does():
    run = shaken("dial", "multi-step-digits")
    policy, env = covey.load(run), covey.to_pettingzoo("multi-step-digits")
    models = [exported(run, agent=agent) for agent in policy.agents]

    class Radio:
        agents = policy.agents

        def reset(self):
            for model in models:
                model.reset()

        def act(self, observations, infos):
            actions = {agent: a for model in models for agent, a in model.act(observations, infos).items()}
            said = {name: np.concatenate([m.outputs[f"{name}_out"] for m in models]) for name in ("sent", "message")}
            for model in models:
                model.memory |= said
            return actions

    assert compare(policy, Radio(), env, episodes=10) > 2


@slow
def test_one_agent_of_unlike_teams_and_one_member_of_an_ensemble():
    options = {"continuous_actions": True}
    run = shaken("adversary=matd3,agent=mappo", "tag", 3000, algo_options={"ensemble": 2}, env_options=options)
    env = covey.to_pettingzoo("tag", **options)
    assert compare(covey.load(run, member=1), exported(run, agent="adversary_1", member=1), env) > 9
    model = exported(run)
    assert compare(covey.load(run, member=1), model, env, before_step=lambda: model.memory["member"].fill(1)) > 9


@slow
def test_a_turn_based_game_with_masks_and_pictures_of_ones_own():
    from pettingzoo.classic import tictactoe_v3

    run = shaken("ippo", "pettingzoo:classic/tictactoe-v3", self_play=True)
    policy, model, env = covey.load(run), exported(run, team="player_2"), tictactoe_v3.env()
    env.reset()
    for agent in env.agent_iter():
        seen, _, over, *_ = env.last()
        action = None if over else policy.act({agent: seen})[agent]
        assert over or model.act({agent: seen}).get(agent, action) == action
        env.step(action)

    run = shaken(
        "ippo", "pettingzoo:butterfly/pistonball-v6", 256, env_options={"n_pistons": 3}, time_limit=8, image_size=32
    )
    model = exported(run)
    image = np.random.default_rng(0).integers(0, 256, model.about["inputs"][0]["shape"][1:], np.uint8)
    assert np.isfinite(model.act({"piston_0": image})["piston_0"]).all()


@slow
def test_sampling_takes_its_noise_as_an_input():
    run = shaken("mappo", "matrix")
    model, policy, seen = (
        exported(run, sample=True),
        covey.load(run, sample=True),
        covey.to_pettingzoo("matrix").reset()[0],
    )
    assert [tensor["name"] for tensor in model.about["inputs"] if tensor["kind"] == "noise"] == ["gumbel"]
    shares = []
    for player in (model, policy):
        draws = [(player.reset(), player.act(seen)["agent_0"])[1] for _ in range(2000)]
        shares.append(np.bincount(draws, minlength=3) / 2000)
    np.testing.assert_allclose(*shares, atol=0.07)
    assert shares[0].max() < 0.95


def test_the_command_describes_the_model_and_the_example_needs_no_jax(capfd):
    run = STORED / "format-2" / "mappo"
    status, out, _ = covey_command(capfd, "export", run, "--agent", "agent_1", "--out", "one.onnx")
    assert (status, "observation" in out, "next_previous_action" in out) == (0, True, True)
    assert json.loads(Path("one.onnx.json").read_text())["inputs"][0]["shape"] == [1, 18]
    bare = "import sys; sys.modules['jax'] = sys.modules['covey'] = None\n" + Path("run_onnx.py").read_text()
    assert "agent_1" in subprocess.check_output([sys.executable, "-c", bare, "one.onnx"], text=True)
    for words, message in [
        (["--agent", "agent_9"], "Unknown agent 'agent_9'"),
        (["--team", "red"], "Unknown team 'red'"),
        (["--out", "policy.pt"], "exported as .onnx"),
        (["--member", "1"], "only from an ensemble"),
    ]:
        status, _, err = covey_command(capfd, "export", run, *words)
        assert (status, message in err) == (2, True)


@slow
def test_export_does_without_a_flax_that_cannot_be_imported():
    run = shaken("mappo", Course, env_options={"continuous": True})
    script = "import sys; sys.modules['flax.nnx'] = None; import covey; covey.export(sys.argv[1], 'policy.onnx')"
    subprocess.run([sys.executable, "-c", script, str(run.path)], check=True)
    assert compare(covey.load(run), OnnxPolicy("policy.onnx"), covey.to_pettingzoo(Course(continuous=True))) > 2


def test_an_export_leaves_the_functions_of_jax_as_they_were():
    exported(shaken("mappo", Course, algo_options=SMALL["mappo"].small))
    assert [name for name, x in vars(jnp).items() if "jax2onnx" in str(getattr(x, "__module__", ""))] == []
    assert jnp.cumsum(jnp.ones(2), 0).tolist() == [1, 2]
