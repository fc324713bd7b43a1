"""A user's method, loss term, mixer, network or encoder, named as file.py:Class. These are the guides' examples."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Bandit, Course, Probes, Sacrifice
from support.runs import assert_same_run, covey_command, covey_process, stop_at
from support.updates import updates

import covey
import covey.core
import covey.parts
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.core import setting
from covey.registry import algorithm_class
from covey.storage.folder import RunFolder

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"hidden": (16, 16), "num_envs": 8, "rollout_steps": 64}
REPLAY = SMALL | {"batch_steps": 64, "update_every": 8, "target_every": 20}
RANDOM_PLAY = {"epsilon_end": 1}
ci, slow = pytest.mark.ci, pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_copies():
    shutil.copytree(EXAMPLES, "mine", ignore=shutil.ignore_patterns("__pycache__"))
    Path("elsewhere").mkdir()


def train(algo, env, steps, options, **settings):
    return covey.train(algo, env, steps=steps, algo_options=options, eval_episodes=64, quiet=True, **settings)


@pytest.mark.parametrize("name", ["loss_term", "mixer", "network", "off_policy", "on_policy", "hysteretic"])
def test_an_example_is_short_and_uses_public_names_alone(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) < 100 or name == "hysteretic"
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("covey"):
            assert {alias.name for alias in node.names} <= set(sys.modules[node.module].__all__)
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))


def test_an_off_policy_method_learns_resumes_exactly_and_is_found_from_any_folder():
    options = REPLAY | RANDOM_PLAY
    payoff = {"env_options": {"payoff": "0,3,1;2,5,3;-1,2,0"}}  # a sum, so that the mixer can fit it
    whole = train("mine/off_policy.py:Qatten", "matrix", 6000, options, **payoff)
    assert (whole.evaluation.mean_return, whole.metrics[-1]["td_loss"] < 1e-3) == (5, True)
    halted = train("mine/off_policy.py:Qatten", "matrix", 6000, options, callbacks=[stop_at(3000)], **payoff)
    result = covey_process("resume", halted.path.resolve(), cwd="elsewhere")
    assert result.returncode == 0, result.stderr
    assert result.stderr.startswith(f"Importing {Path('mine/off_policy.py').resolve()}, which the run names.")
    assert_same_run(halted, whole)


@ci
def test_every_command_finds_an_algorithm_a_network_a_mixer_and_an_encoder(capfd):
    Path("mine/method.py").write_text("import covey\n\nclass Mine(covey.OWQMIX):\n    name = 'mine'\n")
    flags = ["--algo.mixer", "mine/mixer.py:LinearMixer", "--algo.critic-network", "mine/network.py:MinimalGRU"]
    flags += [
        "--encoder",
        "mine/network.py:FourierFeatures",
        "--steps",
        "600",
        "--eval-episodes",
        "2",
        "--out",
        "runs/a",
    ]
    assert covey_command(capfd, "train", "mine/method.py:Mine", "spread", "--algo.sequence-length", "4", *flags)[0] == 0
    assert any("mixer/weights/weights/layers" in name for name in RunFolder(Path("runs/a")).load_checkpoint()[0])
    script = """
import sys
from covey.cli import main
for line in ["eval RUN --episodes 2", "watch RUN", "resume RUN --steps 3000", "export RUN", "report RUN --replays 1"]:
    assert main(line.replace("RUN", "../runs/a").split()) == 0, line
"""
    result = subprocess.run([sys.executable, "-c", script], cwd="elsewhere", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert {Path(path).name for path in re.findall(r"Importing (\S+),", result.stderr)} == {
        "method.py",
        "mixer.py",
        "network.py",
    }
    assert "cannot be" not in Path("elsewhere/report.html").read_text()


@pytest.mark.ci
def test_load_imports_nothing_and_a_lost_file_can_be_put_into_the_run_folder():
    options = SMALL | {"network": "mine/network.py:MinimalGRU", "minibatches": 2}
    run = train("mappo", "matrix", 128, options).path.resolve()
    script = """
import sys, covey
try:
    covey.load(sys.argv[1])
except covey.InputError as error:
    print(error)
assert not [name for name in sys.modules if name.startswith("network")]
sys.path.insert(0, "mine")
import network
print(covey.load(sys.argv[1]))
"""
    out = subprocess.check_output([sys.executable, "-c", script, run], text=True)
    assert re.search(r"your own network \(.*network.py:MinimalGRU\).*Import it first.*\n<TrainedPolicy", out)
    Path("mine").rename("moved")
    with pytest.raises(covey.InputError, match="There is no file.*copy it into the run folder"):
        covey.evaluate(run)
    shutil.copy("moved/network.py", run)
    assert "--trust" in covey_process("eval", run).stderr
    assert covey.evaluate(run, episodes=2, trust=True).episodes == 2


@ci
def test_a_study_file_names_code_beside_it_and_notices_an_edit(monkeypatch):
    Path("mine/study.toml").write_text("""
envs = ["two-step"]
seeds = 1
steps = 1000
episodes = 2

[[part]]
algos = ["off_policy.py:Qatten"]
algo = { heads = 2 }

[[part]]
algos = ["qmix"]
encoder = "network.py:FourierFeatures"
algo = { mixer = "mixer.py:LinearMixer" }
""")
    monkeypatch.chdir("elsewhere")
    done = covey.study(config="../mine/study.toml", out="study", quiet=True)
    assert (len(done.runs), done.failures) == (2, {})
    methods = {row[1] for row in covey.report(done, replays=0, episodes=2).table[1:]}
    assert methods == {"qatten heads=2", "qmix mixer=mixer.py:LinearMixer"}
    mixer = Path("../mine/mixer.py")
    mixer.write_text(mixer.read_text().replace("softplus", "sigmoid"))
    with pytest.raises(covey.InputError, match="The mixer, .*mixer.py:LinearMixer, has changed"):
        covey.study(config="../mine/study.toml", out="study", quiet=True)


@ci
def test_the_example_mixer_learns():
    options = REPLAY | RANDOM_PLAY | {"mixer": "mine/mixer.py:LinearMixer"}
    run = train("qmix", "matrix", 6000, options, env_options={"payoff": "8,4;2,-2"})
    assert (run.evaluation.mean_return, run.metrics[-1]["td_loss"] < 1e-3) == (8, True)


@ci
def test_the_example_network_remembers():
    options = {"hidden": (32,), "num_envs": 8, "rollout_steps": 128, "lr": 3e-3, "minibatches": 2, "gamma": 0.9}
    options |= {"network": "mine/network.py:MinimalGRU", "previous_action": False}
    assert train("mappo", Probes, 120_000, options).evaluation.metrics["recalled"].mean == 1


@ci
@pytest.mark.parametrize("recurrent", [False, pytest.param(True, marks=slow)])
def test_the_on_policy_example_learns_through_masks_and_deaths(recurrent):
    options = SMALL | {"rollout_steps": 256, "recurrent": recurrent}
    run = train("mine/on_policy.py:AWR", Course, 20_000, options, env_options={"continuous": True})
    assert run.metrics[-1]["return"] > 1.4 * run.metrics[0]["return"]


def test_a_loss_term_is_trained_on_and_logged():
    def entropy(coefficient):
        options = SMALL | {"uniform_coef": coefficient, "lr": 0.01, "entropy_coef": 0}
        last = train("mine/loss_term.py:UniformKL", Bandit, 3000, options).metrics[-1]
        assert (last["uniform_kl_loss"] > 0) == (coefficient > 0)
        return last["entropy"]

    assert entropy(0) < 0.1 < 0.9 < entropy(3)


@ci
def test_training_rewards_change_what_is_learned_and_not_the_score():
    options = {"hidden": (32,), "num_envs": 16, "rollout_steps": 128, "lr": 5e-3, "minibatches": 1}

    class Contrary(algorithm_class("mine/loss_term.py:Prosocial")):
        name = "contrary"

        def training_rewards(self, rollout, progress):
            return -super().training_rewards(rollout, progress)

    assert train("mine/loss_term.py:Prosocial", Sacrifice, 6000, options).evaluation.mean_return == 0
    run = train(Contrary, Sacrifice, 6000, options)
    assert run.evaluation.mean_return == 1.5  # it learned to take the cost, and is scored on the real rewards
    assert run.metrics[-1]["return"] > 1


@pytest.mark.parametrize(
    "name", [pytest.param("vdn", marks=ci), *(pytest.param(n, marks=slow) for n in ("matd3", "rial"))]
)
def test_both_extension_points_reach_every_family(name):
    class Variant(algorithm_class(name)):
        decay: float = setting(0.0, "The weight of the squared weights.")
        bonus: float = setting(0.0, "What is added to every reward.")

        def extra_losses(self, weights, target, batch):
            return {"decay_loss": self.decay * sum(jnp.square(x).sum() for x in jax.tree.leaves(weights))}

        def training_rewards(self, rollout, progress):
            return rollout.steps.reward + self.bonus

    def outcome(**settings):
        replay = (
            {} if name == "rial" else {"warmup_steps": 1, "replay_steps": 256, "update_every": 8, "batch_steps": 16}
        )
        state, _ = updates(Variant(**SMALL, **replay, lr=0.01, **settings), Course())
        return sum(np.square(x).sum() for x in jax.tree.leaves(state.weights)), float(state.reward_scale.largest)

    (size, largest), (decayed_size, shifted_largest) = outcome(), outcome(decay=100, bonus=50)
    assert decayed_size < 0.9 * size
    assert shifted_largest == pytest.approx(largest + 50)


def test_a_variant_gets_the_preset_of_its_method_but_for_its_own_defaults():
    class Variant(covey.MAPPO):
        name = "variant"
        lr: float = 1e-5

    theirs, ours = (make_plan(algo, "spread", SettingsLayer(), SettingsLayer()).config() for algo in ("mappo", Variant))
    assert ours["algo"] == theirs["algo"] | {"lr": 1e-5}
    assert ours["steps"] == theirs["steps"]


BAD = """
import jax.numpy as jnp
import covey
from covey.parts import Mixer, Network, OffPolicy

class Nameless(covey.MAPPO): ...
class Unfinished(OffPolicy):
    name = "unfinished"
class Wide(Mixer):
    def __init__(self, agents, state, key): ...
    def __call__(self, utilities, state): return utilities
class Typo(Network):
    def __init__(self, team, extra, settings, key): ...
    def __call__(self, hidden, inputs, links): return hidden, inputs.observation
class Flat(Typo):
    def __call__(self, hidden, inputs, links): return hidden, jnp.zeros(7)
class Unreduced(covey.MAPPO):
    name = "unreduced"
    def extra_losses(self, weights, target, batch): return {"term": weights.critic(batch)}
class Ahead(covey.MAPPO):
    name = "ahead"
    def extra_losses(self, weights, target, batch): return {"term": weights.critic(batch.next).sum()}
class Short(covey.MAPPO):
    name = "short"
    def training_rewards(self, rollout, progress): return rollout.steps.reward[1:]
"""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.py:Mine", "There is no file absent.py"),
        ("bad.py", "Name the class too"),
        ("bad.py:Nameles", "Did you mean 'Nameless'"),
        ("bad.py:Nameless", "needs a name of its own"),
        ("bad.py:Wide", "is not an algorithm"),
        ("bad.py:Unfinished", "Define networks, objectives, policy"),
        ("bad.py:Unreduced", "'term' has shape .* masked_mean"),
        ("bad.py:Ahead", "gets no next steps"),
        ("bad.py:Short", "training_rewards must give the shape"),
        ("qmix --algo.mixer bad.py:Wide", r"gave an array of shape \(2,\)"),
        ("qmix --algo.mixer linear", "Unknown mixer 'linear'.*file.py:Class"),
        ("mappo --algo.network bad.py:Wide", "subclass of covey.parts.Network"),
        ("mappo --algo.network bad.py:Typo", r"no attribute 'observation'.*bad.py, line 14"),
        ("mappo --algo.network bad.py:Flat", r"features have shape \(7,\)"),
        ("mappo --encoder Encoder", "as file.py:Class"),
    ],
)
def test_faulty_code_is_refused_with_the_cause(words, message, capfd):
    Path("bad.py").write_text(BAD)
    algo, *flags = words.split()
    status, _, err = covey_command(capfd, "train", algo, "matrix", "--steps", "300", *flags)
    assert (status, bool(re.search(message, err))) == (2, True), err
    assert not Path("runs").exists()


@slow
def test_a_module_and_one_team_can_name_an_algorithm(monkeypatch):
    monkeypatch.syspath_prepend("mine")
    run = covey.train("adversary=off_policy:Qatten,agent=mine/on_policy.py:AWR", "push", steps=600, quiet=True)
    assert covey_process("resume", run.path.resolve(), "--steps", "1500", cwd="elsewhere").returncode == 0
