"""Covey's returns equal a plain loop's, in small games with random APIs, deaths, late rewards, masks and turns."""

import copy
import functools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import generated

from covey.envs.probing.probe import PlayRequest, Watcher, probe, random_play
from covey.envs.python_env import close_game


@st.composite
def rules(draw):
    agents, length = draw(st.integers(2, 4)), draw(st.integers(1, 7))
    steps = st.integers(1, length)
    bonus = st.tuples(steps, st.integers(0, agents - 1), st.sampled_from([-3.0, 0.5, 1.0, 10.0]))
    return generated.Rules(
        length=length,
        joins=(0, *(draw(st.integers(0, length - 1)) for _ in range(agents - 1))),
        lives=tuple(draw(st.integers(1, length + 1)) for _ in range(agents)),
        bonuses=tuple(draw(st.lists(bonus, max_size=5))),
        is_truncated=draw(st.booleans()),
        takes_turns=draw(st.booleans()),
        mask_key=draw(st.sampled_from(["", "action_mask", "avail_actions", "legal_actions"])),
        lists_actions=draw(st.booleans()),
        reports=draw(st.sampled_from(["both", "last", "rewards", "rare"])),
    )


@pytest.mark.parametrize("api", ["Parallel", "RLlib", "Lists", "Joint", "Turns"])
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(rules(), st.booleans(), st.integers(0, 99))
def test_returns_equal_those_of_the_plain_loop(api, rules, keep_dead, seed):
    factory, rows = functools.partial(getattr(generated, api), rules), iter(range(10**6))
    # So brief a probe sees little, which leaves most to be read rightly as it comes.
    watcher = Watcher(is_out_of_time=lambda: next(rows) % 4 == 3)
    env = probe(factory, factory(), PlayRequest(keep_dead=keep_dead), watcher).env
    game, actions, returns, acted = env.start_game(), [], 0, []
    step = game.innermost.step
    game.innermost.step = lambda joint: actions.append(copy.copy(joint)) or step(joint)
    for instance, row in random_play(env, game, seed):  # noqa: B007
        returns = returns + row.reward.astype(float)
        if row.last:
            break
        acted.append(({env.spec.agents[i] for i in np.flatnonzero(row.acting)}, set(game.env.movers())))
    close_game(game)

    expected = factory().plain_loop(instance.seed, iter(actions))
    assert returns.tolist() == [expected.get(agent, 0) for agent in env.spec.agents]
    assert len(actions) == rules.length
    if rules.takes_turns or rules.mask_key or api not in ("Lists", "Joint"):  # or nothing says who has yet to join
        assert all(ours == theirs for ours, theirs in acted)
