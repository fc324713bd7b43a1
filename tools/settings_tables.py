"""Write the table that ends each family's page, from the settings classes."""

from pathlib import Path

from covey.registry import ALGORITHMS, algorithm_class
from covey.studies.design import show_setting

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    "actor_critic": "actor-critic.md",
    "ddpg": "maddpg.md",
    "value_factorisation": "value-factorisation.md",
    "communication": "communication.md",
    "mean_field": "mean-field.md",
}
HEADING = "\n## Settings\n"
INTRODUCTION = "Each is `--algo.NAME`, or an argument of the class. A task's preset may change a default: see `--help`."


def table(family: str) -> str:
    options = {name: algorithm_class(name).options() for name, path in ALGORITHMS.items() if path.startswith(family)}
    rows = ["| Name | Default | Meaning |", "|---|---|---|"]
    for setting in sorted({setting for own in options.values() for setting in own}):
        having = {name: own[setting] for name, own in options.items() if setting in own}
        groups: dict[str, list[str]] = {}
        for name, option in having.items():
            groups.setdefault(show_setting(option.default) or "none", []).append(name)
        defaults = [value + f" ({', '.join(names)})" * (len(names) < len(options)) for value, names in groups.items()]
        meaning = next(iter(having.values())).help.replace("|", r"\|")
        rows.append(f"| `{setting}` | {'; '.join(defaults)} | {meaning} |")
    return "\n".join(rows)


def pages() -> dict[Path, str]:
    texts = {family: (DOCS / page).read_text("utf-8").partition(HEADING)[0] for family, page in PAGES.items()}
    return {
        DOCS / PAGES[family]: f"{text}{HEADING}\n{INTRODUCTION}\n\n{table(family)}\n" for family, text in texts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
