"""A task that says which messages may be sent on a step."""

import jax
import jax.numpy as jnp
import pytest
from support.exporting import compare, exported, shake

import covey
from covey.core import ActionSpec, Env, EnvSpec, LinkSpec, ObservationSpec, Role

SMALL = {"hidden": (16, 16), "num_envs": 16, "rollout_steps": 96, "bits": 2, "lr": 1e-2, "gamma": 0.9}
CHANNELS = [covey.RIAL(**SMALL), pytest.param(covey.DIAL(**SMALL, channel="wide"), marks=pytest.mark.ci)]


class Censored(Env):
    """One agent sees a bit, which the other must then name. Of three messages, a random one is forbidden.

    Both see which, so the protocol has to depend on it.
    """

    spec = EnvSpec(
        (Role("agent", ("agent_0", "agent_1"), ObservationSpec(5), ActionSpec((2,))),),
        links=LinkSpec(can_send=True, messages=3),
    )

    def reset(self, key):
        bit, forbidden = jax.random.randint(key, (2,), 0, jnp.array([2, 3]))
        return (bit, forbidden, 0), self.show(bit, forbidden, 0, 0.0)

    def step(self, state, actions, key):
        bit, forbidden, time = state
        reward = (time == 1) * (actions.discrete[1, 0] == bit)
        return (bit, forbidden, time + 1), self.show(bit, forbidden, time + 1, reward)

    def show(self, bit, forbidden, time, reward):
        own = jnp.array([[2.0 * bit - 1, time], [0, time]])
        seen = jnp.concatenate([own, jnp.tile(jax.nn.one_hot(forbidden, 3), (2, 1))], 1)
        legal = (jnp.arange(3) != forbidden) & (time == 0)
        can_send = jnp.stack([legal, jnp.zeros(3, bool)])
        return self.timestep([seen], reward=reward, terminal=time == 2, can_send=can_send)


@pytest.mark.parametrize("algorithm", CHANNELS, ids=["rial", "dial"])
def test_training_sends_no_illegal_message_even_when_it_explores(algorithm):
    def count(update):
        steps, memory = update.rollout.steps, update.rollout.extras["all"].hidden  # a row's is from the row before
        legal = jnp.pad(steps.links.can_send[:-2], [(0, 0)] * 3 + [(0, 1)])
        return {"illegal": (memory.message[1:] * ~legal).sum(), "legal": (memory.message[1:] * legal).sum()}

    run = covey.train(algorithm.replace(epsilon=1.0), Censored, steps=600, hook=count, eval_episodes=1, quiet=True)
    assert {row["hook/illegal"] for row in run.metrics} == {0}
    assert run.metrics[0]["hook/legal"] == pytest.approx(32)  # two episodes in each environment


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", CHANNELS, ids=["rial", "dial"])
def test_a_protocol_of_legal_messages_is_learned_from_the_infos_and_exported(algorithm):
    def make():
        return covey.to_pettingzoo(Censored())

    run = covey.train(algorithm.replace(epsilon=0.5), Censored, steps=100_000, quiet=True)
    assert covey.evaluate(run, make, episodes=100).mean_return == 1
    assert compare(covey.load(run), exported(run), make(), episodes=20) == 2
    policy, env = covey.load(shake(run)), make()
    for seed in range(20):
        observations, infos = env.reset(seed=seed)
        policy.reset()
        policy.act(observations, infos)
        high, low = policy.messages["agent_0"].bits
        assert [*infos["agent_0"]["can_send"], False][2 * high + low]
        assert list(policy.messages) == ["agent_0"]


@pytest.mark.parametrize(
    ("algorithm", "message"), [(covey.DIAL(bits=2), "--algo.channel wide"), (covey.RIAL(), "Give --algo.bits 2")]
)
def test_a_channel_that_cannot_keep_to_the_mask_is_refused(algorithm, message):
    with pytest.raises(covey.InputError, match=message):
        covey.train(algorithm, lambda: covey.to_pettingzoo(Censored()), quiet=True)
