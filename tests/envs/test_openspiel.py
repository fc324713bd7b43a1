"""OpenSpiel's games: their own chance, their seats, and their exact exploitability."""

import itertools
import zlib

import numpy as np
import pyspiel
import pytest

import covey
from covey.envs.apis import openspiel
from covey.envs.apis.game import Traits
from covey.studies.exploitability.exact import exact_gains


@pytest.mark.parametrize(
    "name",
    [
        "negotiation",
        "negotiation(rng_seed=3)",
        "zerosum(game=negotiation())",
        "bridge_uncontested_bidding",
        "hanabi(random_start_player=True)",
    ],
)
def test_a_games_own_draws_follow_the_episodes_seed(name):
    def deals(seeds):
        game = openspiel.OpenSpielGame(openspiel.make(name), Traits())
        return [str(game.reset(seed).movers) + str(game._state) for seed in seeds]

    assert deals(range(8)) == deals(range(7, -1, -1))[::-1]
    assert len(set(deals(range(8)))) == 8


class Arbitrary:
    """A policy with unrelated probabilities for each player and observation."""

    def reset(self, seed):
        pass

    def act(self, observations):
        pass

    def probabilities(self, observations):
        ((name, seen),) = observations.items()
        generator = np.random.default_rng(zlib.crc32(name.encode() + seen["observation"].tobytes()))
        weights = generator.random(len(seen["action_mask"])) ** 3 * seen["action_mask"]
        return {name: weights / weights.sum()}


def direct_value(state, policy, player, responds):
    """For two players who move at once and see all that has happened."""
    if state.is_terminal():
        return state.returns()[player]
    if state.is_chance_node():
        return sum(p * direct_value(state.child(a), policy, player, responds) for a, p in state.chance_outcomes())
    chances = [policy.probabilities({f"player_{i}": openspiel.observation_of(state, i)})[f"player_{i}"] for i in (0, 1)]
    by_move = dict.fromkeys(state.legal_actions(player), 0)
    for joint in itertools.product(state.legal_actions(0), state.legal_actions(1)):
        child = state.clone()
        child.apply_actions(list(joint))
        by_move[joint[player]] += chances[1 - player][joint[1 - player]] * direct_value(child, policy, player, responds)
    return max(by_move.values()) if responds else sum(chances[player][move] * x for move, x in by_move.items())


@pytest.mark.parametrize("name", ["goofspiel(num_cards=3)", "oshi_zumo(coins=3,size=1,horizon=3)"])
def test_exact_gains_equal_a_direct_recursion(name):
    game, policy = pyspiel.load_game(name), Arbitrary()
    start = game.new_initial_state()
    expected = [direct_value(start, policy, i, True) - direct_value(start, policy, i, False) for i in (0, 1)]
    assert exact_gains(game, policy, sample=True) == pytest.approx(expected, abs=1e-9)


def test_exact_gains_with_hidden_cards_equal_openspiels():
    from open_spiel.python.algorithms.exploitability import nash_conv
    from open_spiel.python.policy import TabularPolicy

    game, policy = pyspiel.load_game("kuhn_poker(players=3)"), Arbitrary()
    table = TabularPolicy(game)
    for row, state in zip(table.action_probability_array, table.states, strict=True):
        name, seen = f"player_{state.current_player()}", openspiel.observation_of(state, state.current_player())
        row[:] = policy.probabilities({name: seen})[name]
    expected = nash_conv(game, table, return_only_nash_conv=False).player_improvements
    assert exact_gains(game, policy, sample=True) == pytest.approx(expected, abs=1e-9)


def unlike_seats():
    """Both players see the same tensor. The first gains by action 0, and the second by action 1."""
    return pyspiel.create_matrix_game([[1, 0], [0, -1]], [[-1, 0], [0, 1]])


@pytest.mark.ci
def test_a_self_play_policy_knows_its_seat():
    run = covey.train("ippo", unlike_seats, self_play=True, steps=20_000, quiet=True)
    policy, state = covey.load(run), unlike_seats().new_initial_state()
    seen = [{"observation": state.information_state_tensor(i), "action_mask": [1, 1]} for i in (0, 1)]
    first, second = policy.probabilities({"player_0": seen[0], "player_1": seen[1]}).values()
    assert min(first[0], second[1]) > 0.9
    assert (
        covey.evaluate({"player_0": "random", "player_1": run}, episodes=200, sample=False)
        .teams["player_0"]
        .values.max()
        == 0
    )
