"""Stepping a suite's environment by all of its own code, apart from the reset at the end of an episode.

Covey resets environments itself, because it needs the last observation to bootstrap at a time limit.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import jax

from covey.errors import InputError

_JUMANJI_WRAPPERS = ("AutoResetWrapper", "VmapAutoResetWrapper", "VmapWrapper")  # they only reset and batch


def jaxmarl_step(env: Any, state: Any, actions: Any) -> Callable[..., Any]:
    """The function that steps a JaxMARL environment. `state` and `actions` may be shapes."""
    name, key = type(env).__name__, jax.random.key(0)
    if not hasattr(type(env), "step_env"):
        raise InputError(
            f"{name} is a wrapper whose step() resets by itself, so it would be bypassed. Pass the environment inside "
            "it, or a subclass that overrides step_env()."
        )
    step_env = _without_brax_reset(env).step_env
    # Projects often keep a copy of JaxMARL's base class, so it is known by its name.
    owners = [kind for kind in type(env).__mro__ if "step" in vars(kind)]
    bases = tuple(kind for kind in owners[-1:] if kind.__name__ == "MultiAgentEnv")
    if len(owners) == len(bases) and "step" not in vars(env):
        return step_env  # type: ignore[no-any-return]

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"{name} has a step() of its own, which resets the environment or does not use step_env(). Covey needs "
            "each episode's last observation, so move the transition into step_env(), and delete step()."
        )

    def noted_step_env(*arguments: Any, **options: Any) -> Any:
        calls.append(None)
        return step_env(*arguments, **options)

    def plain_step(self: Any, key: Any, state: Any, actions: Any, reset_state: Any = None) -> Any:
        return noted_step_env(key, state, actions)

    # In this class, a call of super().step() reaches `plain_step` before the base class.
    kind = type(name, (type(env), type("WithoutReset", bases, {"step": plain_step})), {})
    calls: list[None] = []
    step: Callable[..., Any] = _copy(env, kind, reset=refuse, step_env=noted_step_env).step
    jax.eval_shape(step, key, state, actions)
    return step if calls else refuse()


def require_no_jumanji_reset(env: Any, state: Any, actions: Any) -> None:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"The step() of {type(env).__name__} resets the environment, but Covey needs each episode's last "
            "observation. Pass the environment without the wrapper or the code that resets it."
        )

    jax.eval_shape(unwrap_jumanji(env, reset=refuse).step, state, actions)


def unwrap_jumanji(env: Any, **changes: Any) -> Any:
    """The environment without Jumanji's wrappers that reset or batch it, and with `changes` to the innermost."""
    if type(env).__module__ == "jumanji.wrappers" and type(env).__name__ in _JUMANJI_WRAPPERS:
        return unwrap_jumanji(env._env, **changes)
    if "_env" in vars(env):
        return _copy(env, _env=unwrap_jumanji(env._env, **changes))
    return _copy(env, **changes) if changes else env


def _without_brax_reset(env: Any) -> Any:
    """MABrax resets inside its step_env(), through a wrapper around the Brax environment."""
    inner = vars(env).get("env")
    return _copy(env, env=inner.env) if type(inner).__name__ == "AutoResetWrapper" and inner else env


def _copy(original: Any, kind: type | None = None, /, **attributes: Any) -> Any:
    """`copy.copy` would recurse without end in a wrapper that forwards unknown attributes."""
    copy: Any = object.__new__(kind or type(original))
    vars(copy).update(vars(original), **attributes)
    return copy
