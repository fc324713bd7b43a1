"""Where the value of each setting came from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from covey.core import Settings
from covey.core.conversion import show_value
from covey.training.settings import RunSettings

if TYPE_CHECKING:  # `--help` imports this file, and must not load JAX
    from covey.core import Algorithm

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

    def __str__(self) -> str:
        return f"{show_value(self.value)} ({self.source}{': ' if self.reason else ''}{self.reason})"


class ResolvedSettings(dict[str, ResolvedSetting]):
    """A dict with a `ResolvedSetting` for every setting of a run. It prints as a table.

    The keys are spelled as in `"steps"`, `"algo.lr"` and `"env.N"`. With an algorithm for each team, the team's name
    is part of the key, as in `"algo.adversary.lr"`.
    """

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:{width}}  {setting}" for name, setting in self.items())


def recorded_setting(config: Mapping[str, Any], name: str, value: Any, default: Any) -> ResolvedSetting:
    """A value in a run's config, with the source that the run recorded, unless it has been edited since."""
    if isinstance(record := config.get("sources"), Mapping):
        if name not in record and value == default:
            return ResolvedSetting(value)
        if (text := str(record.get(name))).startswith(start := f"{show_value(value)} ("):
            return ResolvedSetting(value, *text.removeprefix(start).removesuffix(")").split(": ", 1))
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

    def respell(self, name: str, value: Any) -> None:
        """Hold a chosen value in another form, such as an absolute path, from the same source."""
        self.made[name] = self.made[name]._replace(value=value)

    def restore_sources(self, config: Mapping[str, Any], prefix: str, anew: Collection[str] = ()) -> None:
        """A resumed run's values come through its config, which has their first sources. Some may be given `anew`."""
        for name in self.made.keys() & self.kind.options().keys():
            recorded = recorded_setting(config, prefix + name, self[name], self.kind.options()[name].default)
            if recorded.source != CONFIG or name not in anew:
                self.made[name] = recorded

    def copy(self, reopened: Collection[str] = ()) -> Self:
        """In the copy, the `reopened` settings are open again if their values were only defaults."""
        dropped = {name for name in reopened if name in self.made and self.made[name].source in (DEFAULT, TASK)}
        return type(self)(self.kind, {name: setting for name, setting in self.made.items() if name not in dropped})

    def build(self, **fields: Any) -> Group:
        """Check the choices, and convert them to their types. `fields` are other arguments, such as an encoder."""
        built = self.kind(**{name: setting.value for name, setting in self.made.items()} | fields)
        self.made = {name: setting._replace(value=getattr(built, name)) for name, setting in self.made.items()}
        return built

    def resolved(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, ResolvedSetting]:
        """The final values with their sources, by their dotted names."""
        unchosen = ResolvedSetting(None)
        return {prefix + name: self.made.get(name, unchosen)._replace(value=value) for name, value in values.items()}

    def changed_by(self, source: str) -> list[str]:
        """Each setting that this source has moved from its general default, as NAME=VALUE."""
        moved = [name for name, option in self.kind.options().items() if self[name] != option.default]
        return [f"{name}={show_value(self[name])}" for name in moved if self.made[name].source == source]


RunChoices: TypeAlias = Choices[RunSettings]
AlgorithmChoices: TypeAlias = Choices["Algorithm[Any]"]
