"""The algorithms that the contract, probe and fault tests run over. A new one joins them all by a line here."""

from dataclasses import dataclass, field

import pytest

ACTOR_CRITIC = {"hidden": (32, 32), "num_envs": 8, "rollout_steps": 128, "lr": 3e-3}


@dataclass(frozen=True)
class Case:
    name: str
    small: dict = field(repr=False)  # settings for tiny tasks
    leads_family: bool = False  # if so it is in `make test`, and otherwise in `make test-all`
    continuous: bool = True
    recurrent: bool = True


CASES = [
    Case("mappo", ACTOR_CRITIC | {"minibatches": 2}, leads_family=True),
    Case("ippo", ACTOR_CRITIC | {"minibatches": 2}),
    Case("iac", ACTOR_CRITIC | {"rollout_steps": 64}),
    Case("snac", ACTOR_CRITIC | {"rollout_steps": 64}),
    Case("seac", ACTOR_CRITIC | {"rollout_steps": 64}),
]
EVERY_ALGORITHM = [
    pytest.param(case, id=case.name, marks=[] if case.leads_family else [pytest.mark.slow]) for case in CASES
]
