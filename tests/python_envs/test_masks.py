"""Action masks are found wherever an environment gives them, and an agent with no legal action does not act."""

import functools

import jax
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import turn_based_aec_to_parallel
from support import apis
from support.algorithms import CASES
from support.apis import NAMES, ROUNDS, Parallel, named
from support.exporting import compare, exported, shaken
from support.readings import Alternating, Gates, Line, RareGates, Squad
from support.rows import late_rows, rows, source

import covey
from covey.data.folder import read_episode

pytestmark = pytest.mark.usefixtures("brief_probe")
QUICK = {"algo_options": CASES[0].small, "eval_episodes": 2, "quiet": True}


def assert_masked(steps):
    """In the task of `Naming`, the choice after the number that an agent sees is illegal."""
    illegal = np.roll(steps.observations[0].vector[..., -3:], 1, -1) > 0
    moving = steps.acting & ~steps.last[:, None]
    assert moving.any()
    assert (steps.mask[:, :, 0] == ~illegal)[moving].all()


@pytest.mark.parametrize("where", ["info", "observation", "common"])
@pytest.mark.parametrize(
    ("key", "form"),
    [
        *((key, "flags") for key in ("action_mask", "avail_actions", "action_masks", "legal_moves", "actMask")),
        *((key, "list") for key in ("legal_actions", "valid_actions", "possible_actions")),
    ],
)
def test_a_mask_is_read_under_any_usual_name(key, where, form):
    assert_masked(rows(lambda: Gates(key, where, form), 12))


@pytest.mark.parametrize(
    ("base", "name", "method"),
    [
        (Parallel, "get_action_mask", lambda self, agent: named(self.masks())[agent]),
        (Parallel, "get_avail_agent_actions", lambda self, agent_id: self.masks()[agent_id]),
        (Parallel, "compute_action_mask", lambda self, uav: named(self.masks())[uav]),
        (Parallel, "getValidMoves", lambda self, who: np.flatnonzero(named(self.masks())[who])),
        (Parallel, "action_masks", property(lambda self: named(self.masks()))),
        (Parallel, "action_masks", lambda self: named(self.masks())),
        (Parallel, "legal_actions", lambda self, player: np.flatnonzero(self.masks()[player]).tolist()),
        (apis.RLlibTurns, "action_mask", lambda self, agent: named(self.masks())[agent]),
        (apis.Turns, "action_masks", lambda self: self.masks()[0]),
        (apis.Lists, "get_avail_agent_actions", lambda self, i: self.masks()[i]),
        (apis.Lists, "action_masks", lambda self: np.concatenate(self.masks())),
        (apis.PyMARL, "get_avail_agent_actions", lambda self, i: np.flatnonzero(self.masks()[i])),
    ],
)
def test_a_mask_is_read_from_a_method(base, name, method):
    assert_masked(rows(type("Env", (base,), {name: method}), 12))


def test_a_game_whose_method_gives_the_movers_mask_is_played_in_turns():
    class Env(apis.FalselyParallel):
        def observe(self, agent):
            return np.zeros(3, np.float32)

        def action_masks(self):
            return np.arange(3) == NAMES.index(self.agent_selection)

    steps = rows(Env, 4)
    assert steps.mask[:, :, 0][steps.acting].argmax(-1).tolist() == [0, 1, 0, 1]


def test_the_masks_of_a_joint_action_are_divided():
    class Env(Line):
        def action_masks(self):
            return np.eye(4, dtype=bool)[:3].ravel()

    assert rows(Env, 2).reward[1].tolist() == [0, 1, 2]


@pytest.mark.parametrize("value", [2, True, ["left"], [0, 0, 1, 1], [0.5, 0.2, 0.3], [7]])
def test_what_is_only_named_like_a_mask_is_not_one(value):
    class Env(Parallel):
        def step(self, actions):
            return *super().step(actions)[:4], named([{"valid_actions": value}] * 2)

        def legal_moves(self, square):
            return [square]

    assert rows(Env, 8).mask.all()
    unused = [note.partition(" is not used as an action mask")[0] for note in source(Env).probe.notes]
    assert unused == ["'legal_moves'", "'valid_actions'"]


def test_a_mask_is_read_from_an_attribute_that_reset_makes():
    class Env(Parallel):
        possible_actions = (1, 2)  # which says nothing of a step

        def views(self):
            self.avail_actions = np.array(self.masks())
            return super().views()

    assert_masked(rows(Env, 12))
    assert source(Env).probe.notes == ("The action masks are read from the environment's 'avail_actions'.",)


def test_a_mask_is_read_from_deep_in_an_observation():
    class Env(Gates):
        def observation_space(self, agent):
            return spaces.Dict(own=spaces.Dict(view=spaces.Box(0, 1, (3,)), action_mask=spaces.MultiBinary(3)))

        def give(self, observations):
            pairs = zip(self.views(), self.masks(), strict=True)
            return named([{"own": {"view": view, "action_mask": mask}} for view, mask in pairs]), {}

    assert_masked(rows(Env, 12))


@pytest.mark.parametrize(
    ("env", "name"),
    [
        *((functools.partial(Gates, "mask", where), "mask") for where in ("info", "observation", "common")),
        (type("Env", (apis.Lists,), {"get_action_mask": lambda self, k: self.masks()[k]}), "get_action_mask"),
    ],
)
def test_a_doubtful_mask_is_refused_until_the_user_says_what_it_is(env, name):
    with pytest.raises(covey.InputError, match=f"give --mask-entry {name}. If not, give --mask-entry none"):
        source(env)
    assert_masked(rows(env, 12, mask_entry=name))


def test_the_user_may_name_any_entry():
    assert_masked(rows(lambda: Gates("doors"), 12, mask_entry="doors"))
    with pytest.raises(covey.InputError, match="--mask-entry names 'door', but no entry"):
        source(Parallel, mask_entry="door")


def two_flags(key, value):
    """Two agents have two actions, and every info has the same entry."""

    class Env(Parallel):
        def action_space(self, agent):
            return spaces.Discrete(2)

        def step(self, actions):
            return *super().step(actions)[:4], named([{key: value(self)}] * 2)

    return Env


def test_flags_by_agent_are_no_action_mask():
    assert rows(two_flags("mask", lambda env: np.array([0, 1])), 8).mask.all()
    were_valid = two_flags("valid_moves", lambda env: [True, env.round % 2 == 0])
    with pytest.raises(covey.InputError, match="may also be a flag for each agent"):
        source(were_valid)
    assert rows(were_valid, 8, mask_entry="none").mask.all()


def test_a_mask_of_missing_readings_is_no_action_mask():
    class Env(Parallel):
        def observation_space(self, agent):
            return spaces.Dict(values=spaces.Box(0, 1, (3,)), mask=spaces.MultiBinary(3))

        def views(self):
            return [{"values": np.float32(0.5 * np.array(mask)), "mask": np.int8(mask)} for mask in self.masks()]

    assert rows(Env, 8).mask.all()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("invalid_action_mask", [True, False], "may mark the actions that are illegal"),
        ("illegal_actions", [1], "may mark the actions that are illegal"),
        ("action_mask", [0, -np.inf], "meant to be added to logits. Give `mask == 0`"),
        ("legal_mask", [0, -1e9], "meant to be added to logits. Give `mask == 0`"),
    ],
)
def test_a_mask_of_the_illegal_actions_is_refused(key, value, message):
    with pytest.raises(covey.InputError, match=message):
        source(two_flags(key, lambda env: value))


def two_choices(values, later=None):
    class Env(Parallel):
        is_late = False

        def action_space(self, agent):
            return spaces.Discrete(2)

        def step(self, actions):
            value = later if self.is_late else values[self.round % len(values)]
            return *super().step(actions)[:4], named([{"legal_actions": value}] * 2)

    return Env


@pytest.mark.parametrize(
    ("values", "expected"),
    [([[0, 1], [1]], [1, 1]), ([[0, 1], [1, 1]], [0, 1]), ([[0, 1]], [1, 1]), ([np.int8([0, 1])], [0, 1])],
)
def test_the_other_steps_tell_a_list_of_two_actions_from_flags(values, expected):
    assert rows(two_choices(values), 2).mask[1, 0, 0].tolist() == expected


@pytest.mark.parametrize("later", [[1, 1], "north"])
def test_a_mask_that_changes_its_form_is_refused(later):
    with pytest.raises(covey.RunError, match="legal_actions: expected a list of the legal actions, as on earlier"):
        late_rows(two_choices([[0, 1]], later), 3)


class Named(Alternating):
    def infos(self):
        return named([{"active_agent": NAMES[self.round % 2]}] * 2)


class LooksUpAll(Alternating):
    def chosen(self, actions):
        return {agent: actions[agent] for agent in NAMES if actions[agent] < 3 and agent == NAMES[self.round % 2]}


class ByPosition(Alternating):
    def chosen(self, actions):
        both = dict(zip(NAMES, actions.values(), strict=False))
        assert both.get(NAMES[1 - self.round % 2], 0) == 0
        return {mover: both.get(mover) for mover in [NAMES[self.round % 2]]}


@pytest.mark.parametrize("env", [Alternating, Named, LooksUpAll, ByPosition])
def test_only_the_agent_whose_turn_it_is_acts(env):
    steps = rows(env, 40)
    assert steps.acting[:ROUNDS].tolist() == [[True, False], [False, True]] * 2
    assert steps.alive.all()
    assert steps.reward.any(0).all()
    assert not steps.reward[1:][~steps.acting[:-1]].any()
    assert source(env).spec.turn_based


def test_an_agent_that_first_has_no_legal_action_after_the_probe_waits():
    class Env(Alternating):
        is_late = False

        def infos(self):
            return super().infos() if self.is_late else {}

        def chosen(self, actions):
            return super().chosen(actions) if self.is_late else actions

    assert late_rows(Env, ROUNDS).acting.tolist() == [[True, False], [False, True]] * 2


def test_pettingzoos_parallel_form_of_a_turn_based_game_is_played_as_the_game_itself():
    ours = rows(lambda: turn_based_aec_to_parallel(pettingzoo.make("aec", "classic/tictactoe-v3")), 30)
    plain = rows("pettingzoo:classic/tictactoe-v3", 30)
    for name in ("reward", "acting", "mask", "last"):
        assert (getattr(ours, name) == getattr(plain, name)).all(), name


@pytest.mark.parametrize("keep_dead", [False, True])
def test_a_dead_agent_that_must_still_send_an_action_sends_a_legal_one(keep_dead):
    assert rows(Squad, 30, keep_dead=keep_dead).last.sum() == 6  # the environment asserts it


def test_a_logged_placeholder_is_not_a_move():
    env = LooksUpAll()
    observations, infos = env.reset(0)
    log = [{"observations": observations, "infos": infos, "actions": {"ann_0": 1, "ann_1": 2}}]
    (path,) = covey.write_episodes([log], "logs", LooksUpAll).glob("*.npz")
    assert read_episode(path, source(LooksUpAll).spec, ())[0].step.acting[0].tolist() == [True, False]


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    out = tmp_path_factory.mktemp("masks") / "run"
    return covey.load(
        covey.train("ippo", lambda: Gates("legal_actions", form="list"), steps=100, out=out, **QUICK), sample=True
    )


def test_a_trained_policy_reads_the_masks_that_training_did(policy):
    env = Gates("legal_actions", form="list")
    for seed in range(10):
        observations, infos = env.reset(seed)
        for _ in range(ROUNDS):
            observations, *_, infos = env.step(policy.act(observations, infos))
    assert policy.act(observations, {"ann_0": [2], "ann_1": [1]}) == {"ann_0": 2, "ann_1": 1}
    assert policy.act(observations, {"ann_0": [], "ann_1": [1]}) == {"ann_1": 1}


@pytest.mark.parametrize("infos", [None, {}, {"ann_0": {"legal_actions": [0]}}])
def test_a_trained_policy_refuses_a_call_without_its_masks(policy, infos):
    with pytest.raises(covey.InputError, match="trained with action masks, but the call has none for 'ann_"):
        policy.act(Gates().reset(0)[0], infos)


def test_a_mask_that_training_did_not_read_is_not_read_by_the_policy(policy):
    infos = named([{"legal_actions": [0, 1], "mask": [0, 0, 1]}] * 2)
    assert set(policy.act(Gates().reset(0)[0], infos).values()) <= {0, 1}
    with pytest.raises(covey.InputError, match="trained with action masks"):
        policy.act(Gates().reset(0)[0], named([{"mask": [0, 0, 1]}] * 2))


@pytest.mark.ci
@pytest.mark.parametrize(("key", "form"), [("legal_actions", "list"), ("avail_actions", "flags")])
def test_an_exported_policy_reads_the_same_masks_and_leaves_out_the_state(key, form):
    class Env(Gates):
        def observation_space(self, agent):
            return spaces.Dict(obs=spaces.Box(0, 1, (3,)), global_state=spaces.Box(0, 9, (1,)))

        def give(self, observations):
            seen = named([{"obs": view, "global_state": np.float32([self.round])} for view in self.views()])
            return seen, super().give(observations)[1]

    run = shaken("mappo", lambda: Env(key, form=form), steps=100, algo_options=CASES[0].small)
    model, env = exported(run, sample=False), Env(key, form=form)
    assert compare(covey.load(run, sample=False), model, env, episodes=10) > 1
    with pytest.raises(ValueError, match="trained with action masks"):
        model.act(env.reset(0)[0])


@pytest.mark.slow
def test_a_suites_mask_that_allows_everything_is_not_required():
    with jax.numpy_rank_promotion("allow"):
        assert not source("jaxmarl:jaxnav", {"act_type": "Discrete", "num_agents": 2}).adapter.masks.restricts


@pytest.mark.ci
def test_masks_that_first_appear_in_training_are_required_too():
    assert not source(RareGates).adapter.masks.restricts
    run = covey.train("ippo", RareGates, steps=100, **QUICK)
    with pytest.raises(covey.InputError, match="trained with action masks"):
        covey.load(run).act(Gates().reset(0)[0])
    assert list(covey.load(run).act(*Parallel().reset(0))) == NAMES
