"""Play an exported policy with onnxruntime and NumPy alone.

    covey export runs/first --out policy.onnx
    python examples/run_onnx.py policy.onnx

`OnnxPolicy` takes any team whose observations are arrays, or Dicts and Tuples of vectors.
Run as a script, it acts once on blank observations.
"""

import json
import sys

import numpy as np
import onnxruntime


class OnnxPolicy:
    def __init__(self, path: str, seed: int | None = None) -> None:
        self.session = onnxruntime.InferenceSession(path)
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["covey"])
        self.roles = {role["name"]: role for role in self.about["roles"]}
        self.agents = [agent for role in self.about["roles"] for agent in role["agents"]]
        self.random = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Call it before each episode."""
        self.memory = {port["name"]: zeros(port) for port in self.about["inputs"] if port["kind"] == "memory"}

    def act(self, observations: dict, infos: dict | None = None) -> dict:
        inputs = {port["name"]: self.fill(port, observations, infos or {}) for port in self.about["inputs"]}
        names = [port["name"] for port in self.about["outputs"]]
        self.outputs = dict(zip(names, self.session.run(names, inputs), strict=True))
        self.memory = {name: self.outputs.get(f"next_{name}", old) for name, old in self.memory.items()}
        actions = {}
        for role in self.roles.values():
            heads, dims = len(role["action"]["choices"]), len(role["action"]["low"])
            for agent in set(role["agents"]) & set(observations):
                row = self.agents.index(agent)
                parts = [self.outputs["discrete"][row, :heads].squeeze()[()]] if heads else []
                parts += [self.outputs["continuous"][row, :dims]] if dims else []
                actions[agent] = parts[0] if len(parts) == 1 else tuple(parts)
        return actions

    def fill(self, port: dict, observations: dict, infos: dict) -> np.ndarray:
        name, kind, array = port["name"], port["kind"], zeros(port)
        if kind == "memory":
            return self.memory[name]
        if kind == "noise":
            draw = {"gumbel": self.random.gumbel, "normal": self.random.normal}.get(name, self.random.uniform)
            return draw(size=array.shape).astype(array.dtype)
        for row, agent in enumerate(self.roles[port["role"]]["agents"] if port["role"] else self.agents):
            if agent not in observations:
                continue
            seen, info = observations[agent], infos.get(agent, {})
            role = next(role for role in self.roles.values() if agent in role["agents"])
            if kind == "observation":
                array[row] = np.reshape(flatten(seen, role["observation_space"]), array.shape[1:])
            elif kind == "mask":
                array[row] = True
                for head, legal in enumerate(mask_of(role, {**info, **seen} if isinstance(seen, dict) else info)):
                    array[row, head, : len(legal)] = legal
            elif name == "neighbours":
                places = [self.about["team_agents"].index(other) for other in info.get(name, ())]
                array[row] = places + [-1] * (array.shape[1] - len(places))
            else:
                array[row] = info["position"] if name == "positions" else info.get(name, True)
        return array


def flatten(seen: object, space: dict) -> np.ndarray:
    """An entry that the description lacks, such as a state for the critic, is left out."""
    if "items" in space:
        parts = zip(space["keys"], space["items"], strict=True)
        return np.concatenate([flatten(seen[key], item) for key, item in parts])
    values = np.ravel(seen["observation"] if isinstance(seen, dict) else seen)
    if space["kind"] == "box":
        return values
    choices = zip(values, space["starts"], space["counts"], strict=True)
    return np.concatenate([np.arange(start, start + count) == value for value, start, count in choices])


def mask_of(role: dict, entries: dict) -> list:
    """A row of flags for each head, from the entry in which training found the masks or from `action_mask`."""
    masks = role["masks"]
    name = next((name for name in ("action_mask", *masks["names"]) if entries.get(name) is not None), None)
    if name is None and masks["required"]:
        raise ValueError("This policy was trained with action masks. Give each agent's as action_mask in its info.")
    if name in (None, "action_mask") or not masks["are_lists"]:
        return heads_of(entries.get(name))
    (start,), (count,) = role["action_space"]["starts"], role["action_space"]["counts"]
    return [np.isin(np.arange(start, start + count), list(entries[name]))]


def heads_of(mask: object) -> list:
    """A mask is nested as its action space is."""
    if isinstance(mask, tuple):
        return [head for part in mask for head in heads_of(part)]
    return [] if mask is None else [mask]


def blank(space: dict) -> object:
    if "items" in space:
        return {key: blank(item) for key, item in zip(space["keys"], space["items"], strict=True)}
    return np.zeros(space["shape"])


def zeros(port: dict) -> np.ndarray:
    return np.zeros(port["shape"], port["dtype"])


if __name__ == "__main__":
    policy = OnnxPolicy(sys.argv[1])
    roles = {agent: role for role in policy.roles.values() for agent in role["agents"]}
    observations = {agent: blank(role["observation_space"]) for agent, role in roles.items()}
    legal = {agent: {"action_mask": tuple(map(np.ones, role["action"]["choices"]))} for agent, role in roles.items()}
    print(policy.act(observations, legal))
