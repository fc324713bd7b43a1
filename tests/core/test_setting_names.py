"""A new setting may not take a name that its class already uses."""

import pytest

import covey
from covey.core import Settings, setting


@pytest.mark.parametrize("name", ["kl_coef", "tau", "encoder", "policy"])
def test_a_new_setting_with_a_name_that_is_taken_is_refused(name):
    with pytest.raises(covey.InputError, match=f"Mine declares a new setting '{name}', but .* already uses"):
        type("Mine", (covey.MAPPO,), {"__annotations__": {name: float}, name: setting(0.1, "A weight.")})()


def test_two_base_classes_may_not_bring_in_the_same_name():
    class Penalty(Settings):
        kl_coef: float = setting(0.1, "A weight.")

    with pytest.raises(covey.InputError, match="Penalty declares a new setting 'kl_coef', but ActorCritic already"):
        type("Mine", (Penalty, covey.MAPPO), {})()


def test_an_inherited_setting_can_get_a_new_default_or_a_new_range():
    class Mine(covey.MAPPO):
        kl_coef: float = 0.1
        clip: float = setting(0.1, "A narrow ε.", low=0, high=0.2, overrides=True)

    assert (Mine().kl_coef, Mine().clip) == (0.1, 0.1)
    with pytest.raises(covey.InputError, match="clip"):
        Mine(clip=0.3)
