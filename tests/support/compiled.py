"""Small JAX environments with known answers."""

import jax
import jax.numpy as jnp

from covey.core import ActionSpec, Env, EnvSpec, ObservationSpec, Role


class Course(Env):
    """Two unlike roles, masks, a death, a late joiner, a no-show, and episodes of unequal length.

    It ignores its keys: the actions alone stir its state. An illegal action is paid NaN, which stops the run.
    """

    def __init__(self, garbage=False, continuous=False):
        self.garbage, self.continuous = garbage, continuous

    @property
    def spec(self):
        scout = ActionSpec((3, 2), (0.0,), (4.0,)) if self.continuous else ActionSpec((3,))
        walkers = Role("walker", ("walker_0", "walker_1", "walker_2", "walker_3"), ObservationSpec(3), ActionSpec((4,)))
        return EnvSpec(
            (walkers, Role("scout", ("scout_0",), ObservationSpec(2), scout)), ObservationSpec(2), masked=True
        )

    def reset(self, key):
        return (0, 1), self.show(jnp.int32(0), jnp.int32(1), 0.0)

    def step(self, state, actions, key):
        time, stir = state
        before = self.show(time, stir, 0.0)
        legal = jnp.take_along_axis(before.mask, actions.discrete[..., None], -1).all((1, 2))
        chosen = jnp.where(before.alive, actions.discrete[:, 0], 0)
        time, stir = time + 1, (7 * stir + chosen.sum() + 3) % 31
        reward = jnp.where(legal, (chosen == jnp.arange(5) % 3) + actions.continuous[4].sum(), jnp.nan)
        return (time, stir), self.show(
            time, stir, jnp.where(before.alive, reward, jnp.where(time > 3, self.filler(time), 0))
        )

    def filler(self, time):
        """Looked up, so that with and without garbage it compiles to the same arithmetic."""
        return jnp.array([jnp.nan, 1e6] if self.garbage else [0, 1e-3])[time % 2]

    def show(self, time, stir, reward):
        slots = jnp.arange(5)
        alive = jnp.array([True, time < 2, time >= 3, False, True])
        seen = jnp.stack([jnp.sin(stir + slots), 1000 + (stir * (slots + 1)) % 5, jnp.full(5, time)], 1)
        mask = jnp.asarray(self.spec.real_choices).at[:, 0].min((slots[:, None] + stir) % 3 != jnp.arange(4)[None])
        filler = self.filler(time)
        seen = jnp.where(alive[:, None], seen, filler)
        wrong = jnp.where(alive[:, None, None], mask | ~self.spec.real_choices, jnp.arange(4)[None, None] == 3)
        mask = jnp.where(jnp.abs(filler) < 1, mask, wrong)
        return self.timestep(
            [seen[:4], seen[4:, :2]],
            reward=reward,
            alive=alive,
            mask=mask,
            state=jnp.array([time, stir]),
            terminal=(time >= 4) & (stir % 4 == 0),
            truncated=time >= 7,
        )


class Probes(Env):
    """Six tasks with known values in one environment, so that they share a compilation. The observation tells which."""

    KINDS = ("constant", "delayed", "time limit", "termination", "cue", "death")
    spec = EnvSpec(
        (Role("agent", ("agent_0", "agent_1"), ObservationSpec(14), ActionSpec((2,))),), metrics=("recalled",)
    )

    def reset(self, key):
        kind, cue = jnp.divmod(jax.random.randint(key, (), 0, 12), 2)
        return (kind, cue, 0), self.show(kind, cue, jnp.int32(0), jnp.zeros(2))

    def step(self, state, actions, key):
        kind, cue, time = state
        return (kind, cue, time + 1), self.show(kind, cue, time + 1, actions.discrete[:, 0])

    def show(self, kind, cue, time, actions):
        right, both = (actions == cue).astype(float), jnp.ones(2)
        death = jnp.array([time == 4, -1.0 * (time == 2)])
        reward = jnp.stack([both, both * (time == 3), both, both, right * (time == 3), death])[kind]
        clock = jax.nn.one_hot(time, 6) * (kind != 2)
        hint = jax.nn.one_hot(cue, 2)[None] * ((kind == 4) & (time == 0)) + jnp.eye(2) * (kind == 5)  # who will die
        seen = jnp.hstack([jnp.tile(jnp.concatenate([jax.nn.one_hot(kind, 6), clock]), (2, 1)), hint])
        over = time == jnp.array([1, 3, 5, 5, 3, 4])[kind]
        return self.timestep(
            [seen],
            reward=reward,
            alive=jnp.array([True, (kind != 5) | (time < 2)]),
            terminal=over & (kind != 2),
            truncated=over,
            metrics={"recalled": jnp.where(kind == 4, right.mean(), jnp.nan)},
        )


class Bandit(Env):
    """One step, in which action 0 pays `scale`."""

    spec = EnvSpec((Role("agent", ("agent_0", "agent_1"), ObservationSpec(1), ActionSpec((3,))),))

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, key):
        return (), self.timestep([jnp.ones((2, 1))])

    def step(self, state, actions, key):
        return (), self.timestep([jnp.ones((2, 1))], reward=self.scale * (actions.discrete[:, 0] == 0), terminal=True)


class Sacrifice(Env):
    """Agent 0 may die on the first step, at a cost of 1. If it does, its partner gets 4 five steps later."""

    spec = EnvSpec((Role("agent", ("agent_0", "agent_1"), ObservationSpec(2), ActionSpec((2,))),))

    def reset(self, key):
        return (0, False), self.timestep([jnp.zeros((2, 2))])

    def step(self, state, actions, key):
        time, dies = state[0] + 1, (state[0] == 0) & (actions.discrete[0, 0] == 1)
        dead = state[1] | dies
        reward = jnp.array([-1.0 * dies, 4.0 * (dead & (time == 6))])
        seen = jnp.tile(jnp.array([[time, dead]]), (2, 1))
        return (time, dead), self.timestep([seen], reward=reward, alive=jnp.array([~dead, True]), terminal=time == 6)


class Tolls(Env):
    """Each agent gets its `pay` for naming the cue, and is charged its action plus 1. Agent 1 dies on the second step.

    The dead agent's cost is NaN, and so is the metric until the episode ends, at a time limit of 5 steps.
    """

    spec = EnvSpec(
        (Role("agent", ("agent_0", "agent_1"), ObservationSpec(2), ActionSpec((2,))),),
        metrics=("cue",),
        costs=("toll",),
    )

    def __init__(self, pay=(1.0, 3.0)):
        self.pay = jnp.array(pay)

    def reset(self, key):
        return self.show(jnp.int32(0), key, 0.0, 7.0)

    def step(self, state, actions, key):
        (time, cue), chosen = state, actions.discrete[:, 0]
        toll = jnp.where(jnp.array([True, time < 2]), chosen + 1, jnp.nan)
        return self.show(time + 1, key, self.pay * (chosen == cue), toll)

    def show(self, time, key, reward, toll):
        cue = jax.random.bernoulli(key).astype(jnp.int32)
        return (time, cue), self.timestep(
            [jnp.tile(jnp.array([[cue, time]]), (2, 1))],
            reward=reward,
            alive=jnp.array([True, time < 2]),
            truncated=time == 5,
            metrics={"cue": jnp.where(time == 5, cue, jnp.nan)},
            costs={"toll": toll},
        )
