"""Traffic signals at a few junctions along a main road: an ordinary PettingZoo environment."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

MAIN, SIDE = 0, 1
LONGEST_QUEUE = 30
SHORTEST_GREEN = 2  # steps
FLOW = 3  # cars that cross on each step of green


class Junctions(ParallelEnv):
    """Each signal gives green to the main road or to its side street. A change costs a step in which nobody crosses.

    Cars on the main road pass every junction in turn. A signal loses 1 for each car that waits at it on each step.
    """

    metadata = {"name": "junctions", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, junctions: int = 3, steps: int = 100, render_mode: str | None = None):
        self.possible_agents = [f"signal_{i}" for i in range(junctions)]
        self.steps, self.render_mode = steps, render_mode
        self._action_space = spaces.Discrete(2)
        self._observation_space = spaces.Dict(
            queues=spaces.Box(0, LONGEST_QUEUE, (2,)),
            approaching=spaces.Box(0, LONGEST_QUEUE, ()),
            green=spaces.Discrete(2),
            action_mask=spaces.MultiBinary(2),
        )

    def observation_space(self, agent):
        return self._observation_space

    def action_space(self, agent):
        return self._action_space

    def reset(self, seed=None, options=None):
        count = len(self.possible_agents)
        self.random = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.queues, self.approaching = np.zeros((count, 2), int), np.zeros(count, int)
        self.green, self.held = np.full(count, MAIN), np.zeros(count, int)
        self.main_rate, self.side_rates = self.random.uniform(0.6, 1.4), self.random.uniform(0.1, 0.8, count)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        chosen = np.array([actions[agent] for agent in self.agents])
        changing = (chosen != self.green) & (self.held >= SHORTEST_GREEN)
        self.green, self.held = np.where(changing, chosen, self.green), np.where(changing, 0, self.held + 1)
        self.queues += np.stack([self.approaching, self.random.poisson(self.side_rates)], 1)
        crossing = np.minimum(self.queues, FLOW) * np.eye(2, dtype=int)[self.green] * ~changing[:, None]
        self.queues = np.minimum(self.queues - crossing, LONGEST_QUEUE)
        self.approaching = np.append(self.random.poisson(self.main_rate), crossing[:-1, MAIN])
        self.time += 1

        agents, over = self.agents, self.time >= self.steps
        rewards = {agent: -float(queue.sum()) for agent, queue in zip(agents, self.queues, strict=True)}
        infos = {agent: {"crossed": int(cars.sum())} for agent, cars in zip(agents, crossing, strict=True)}
        self.agents = [] if over else agents
        return self._observations(), rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, over), infos

    def render(self):
        picture = np.full((20, 20 * len(self.possible_agents), 3), 245, np.uint8)
        picture[14], picture[:, 14::20] = 200, 200
        for i, (main, side) in enumerate(np.minimum(self.queues, 13)):
            x = 20 * i + 14
            picture[14, x - 1 - main : x - 1] = picture[13 - side : 13, x] = (50, 70, 160)
            lights = [(40, 170, 70), (210, 50, 40)]
            picture[14, x - 1], picture[13, x] = lights if self.green[i] == MAIN else lights[::-1]
        return picture.repeat(10, 0).repeat(10, 1)

    def _observations(self):
        return {
            agent: {
                "queues": self.queues[i].astype(np.float32),
                "approaching": np.array(self.approaching[i], np.float32),
                "green": int(self.green[i]),
                "action_mask": np.int8(
                    [road == self.green[i] or self.held[i] >= SHORTEST_GREEN for road in (MAIN, SIDE)]
                ),
            }
            for i, agent in enumerate(self.possible_agents)
        }
