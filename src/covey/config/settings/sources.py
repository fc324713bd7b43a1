"""Where the value of each setting came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self, TypeVar

from covey.core.conversion import show_value
from covey.core.settings import Settings

# In rising order of precedence.
DEFAULT, TASK, PRESET, CONFIG, ARGUMENT = "default", "default for this task", "preset", "config", "argument"

Group = TypeVar("Group", bound=Settings)


class ResolvedSetting(NamedTuple):
    """The value that a run uses for one setting, and where it came from.

    Attributes:
        value: The value.
        source: `"default"`, `"default for this task"`, `"preset"`, `"config"` or `"argument"`.
        reason: For a default for this task, why it is not the general default.
    """

    value: Any
    source: str = DEFAULT
    reason: str = ""

    @property
    def is_given(self) -> bool:
        """Whether the user gave the value, in a config or as an argument."""
        return self.source in (CONFIG, ARGUMENT)

    @property
    def explanation(self) -> str:
        """The source, followed by any reason."""
        return f"{self.source}: {self.reason}" if self.reason else self.source

    def __str__(self) -> str:
        return f"{show_value(self.value)} ({self.explanation})"


class ResolvedSettings(dict[str, ResolvedSetting]):
    """A dict with a `ResolvedSetting` for every setting of a run. It prints as a table.

    The keys are spelled as in `"steps"`, `"algo.lr"` and `"env.N"`. With an algorithm for each team, the team's name
    is part of the key, as in `"algo.adversary.lr"`.
    """

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:{width}}  {setting}" for name, setting in self.items())

    def record(self) -> dict[str, str]:
        """The table `[sources]` of a run's config. It repeats each value, so that a later edit can be recognised."""
        return {name: str(setting) for name, setting in self.items() if setting.source != DEFAULT}


def recorded_setting(config: Mapping[str, Any], name: str, value: Any, default: Any) -> ResolvedSetting:
    """A value in a run's config, with the source that the run recorded, unless it has been edited since."""
    record, start = config.get("sources"), f"{show_value(value)} ("
    if isinstance(record, Mapping) and name not in record and value == default:
        return ResolvedSetting(value)
    if isinstance(record, Mapping) and (text := str(record.get(name))).startswith(start):
        source, _, reason = text.removeprefix(start).removesuffix(")").partition(": ")
        return ResolvedSetting(value, source, reason)
    return ResolvedSetting(value, CONFIG)


@dataclass
class Choices(Generic[Group]):
    """The values chosen so far for a class of settings. The first choice stands, so the strongest source goes first."""

    kind: type[Group]
    made: dict[str, ResolvedSetting] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.made[name].value if name in self.made else getattr(self.kind, name)

    def is_open(self, name: str) -> bool:
        return name in self.kind.options() and name not in self.made

    def fill(self, values: Mapping[str, Any], source: str, reason: str = "") -> None:
        for name, value in values.items():
            self.made.setdefault(name, ResolvedSetting(value, source, reason))

    def adapt(self, name: str, value: Any, reason: str) -> None:
        """Give a setting a default for this task, unless it has a value already."""
        if self.is_open(name) and value != self[name]:
            self.fill({name: value}, TASK, reason)

    def changed_by(self, source: str) -> list[str]:
        """Each setting that this source has moved from its general default, as NAME=VALUE."""
        return [
            f"{name}={show_value(self[name])}"
            for name, option in self.kind.options().items()
            if name in self.made and self.made[name].source == source and self[name] != option.default
        ]

    def copy(self) -> Self:
        return type(self)(self.kind, dict(self.made))

    def build(self, **fields: Any) -> Group:
        """Check the choices, and convert them to their types. `fields` are other arguments, such as an encoder."""
        built = self.kind(**{name: setting.value for name, setting in self.made.items()} | fields)
        self.made = {name: setting._replace(value=getattr(built, name)) for name, setting in self.made.items()}
        return built

    def resolved(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, ResolvedSetting]:
        """The final values with their sources, by their dotted names."""
        return {
            prefix + name: self.made.get(name, ResolvedSetting(value))._replace(value=value)
            for name, value in values.items()
        }
