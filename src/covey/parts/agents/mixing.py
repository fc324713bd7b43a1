"""Choosing a mixer by the settings, and applying it to a batch."""

from typing import ClassVar, Literal

from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import MOST_WIDTH, NameOrClass, Settings, Team, setting
from covey.parts.layers.mixers import Mixer, MonotonicMixer, SumMixer, UnrestrictedMixer, UserMixer
from covey.parts.rl.batch import Batch
from covey.parts.rl.normalisers import StateNormaliser
from covey.user_code.names import require_name_or_code


class TeamValueSettings(Settings):
    """For a method that learns one value for the whole team, and so cannot learn from each agent's own reward."""

    team_reward: Literal["mean", "sum"] = setting(
        "mean", "How the agents' rewards are joined into the team's.", overrides=True
    )


class MixerSettings(TeamValueSettings):
    """The choice of a mixer that reads the global state."""

    built_in_mixers: ClassVar[tuple[str, ...]] = ("monotonic",)  # those that the method can use

    mixer: NameOrClass = setting("monotonic", "monotonic, which is QMIX's own, or file.py:Class.")
    mixer_width: int = setting(32, "The width of the mixing network's hidden layer.", low=1, high=MOST_WIDTH)
    hyper_width: int = setting(
        64, "The width of the networks that give the mixer's weights from the state.", low=1, high=MOST_WIDTH
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_name_or_code("mixer", self.mixer, self.built_in_mixers)

    def reads_state(self) -> bool:
        return self.mixer != "sum"

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> Mixer:
        """Build the mixer that the settings name."""
        state = StateNormaliser.spec(team)
        if self.mixer == "monotonic":
            return MonotonicMixer(team.size, state, key, self.mixer_width, self.hyper_width)
        if self.mixer == "sum":
            return SumMixer()
        if self.mixer == "unrestricted":
            return UnrestrictedMixer(team.size, state, key, (self.hyper_width, self.mixer_width))
        return UserMixer(self.mixer, team.size, state, key)

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused: dict[str, str] = super().unused_settings(team)  # type: ignore[misc]  # the method's
        if type(self).make_mixer is not MixerSettings.make_mixer:
            reason = f"in {type(self).__name__}, unless its make_mixer reads it"
            return unused | dict.fromkeys(("mixer", "mixer_width", "hyper_width"), reason)
        if self.mixer in ("monotonic", "unrestricted"):
            return unused
        reason = "with a sum for the mixer" if self.mixer == "sum" else "with a mixer of your own"
        return unused | dict.fromkeys(("mixer_width", "hyper_width"), reason)


def mix(mixer: Mixer | None, utilities: Float[Array, "time sequence agent"], batch: Batch) -> Array:
    """Return Q_tot of these utilities on a batch's states, or with no mixer the utilities themselves."""
    if mixer is None:
        return utilities
    return mixer(utilities) if isinstance(mixer, SumMixer) else mixer(utilities, batch.state)
