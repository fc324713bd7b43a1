"""MkDocs hooks that list the public names, and bring in the files outside docs/, so that links work as in a clone."""

import json
import re
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import covey
import covey.core
import covey.parts

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (covey, covey.core, covey.parts)
    for name in package.__all__
}
ROOT = Path(__file__).parents[1]
PAGES = {"index.md": "README.md", "LICENSE.md": "LICENSE"} | {
    name: name for name in ("CONTRIBUTING.md", "CHANGELOG.md")
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, source in PAGES.items():
        text = re.sub(r'(\]\(|src=")docs/', r"\1", (ROOT / source).read_text("utf-8"))
        files.append(File.generated(config, name, content=text.replace("](LICENSE)", "](LICENSE.md)")))
    for path in sorted(ROOT.glob("examples/*.py")):
        text = f"# examples/{path.name}\n\n```python\n{path.read_text('utf-8')}```\n"
        files.append(File.generated(config, f"examples/{path.stem}.md", content=text))
    return files


def inherited_members(kind: type) -> list[str]:
    """The documented members that a class has from private base classes, which have no entry of their own."""
    listed = {base for parent in kind.__mro__[1:] if parent in PUBLIC.values() for base in parent.__mro__}
    private = [base for base in kind.__mro__[1:] if base not in listed and base.__module__.startswith("covey.")]
    members = {name: member for base in private for name, member in vars(base).items() if not name.startswith("_")}
    settings = kind.options() if issubclass(kind, covey.core.Settings) else {}
    methods = (FunctionType, property, cached_property, classmethod)
    documented = {name for name, member in members.items() if isinstance(member, methods) and member.__doc__}
    return [name for name in members if name in settings or name in documented]


def entry(path: str, thing: Any) -> str:
    """The directive for mkdocstrings. A name that two packages export has its entry in the first."""
    if (first := next(other for other, same in PUBLIC.items() if same is thing)) != path:
        return f"### {path.rpartition('.')[2]}\n\nThe same as [`{first}`][{first}]."
    options: dict[str, Any] = {}
    if isinstance(thing, type) and issubclass(thing, covey.core.Algorithm) and "name" in vars(thing):
        options = {"members": False, "show_bases": False, "merge_init_into_class": False}
    elif isinstance(thing, type):
        is_result = path == f"covey.{thing.__name__}" and thing is not covey.Trainer  # which a user only reads
        has_signature = not is_result and not issubclass(thing, covey.core.Settings)
        options = {"inherited_members": inherited_members(thing), "merge_init_into_class": has_signature}
    return f"::: {path}\n    options: {json.dumps(options)}"


def entries_of(package: str) -> str:
    paths = sorted((path for path in PUBLIC if path.rpartition(".")[0] == package), key=str.lower)
    return "\n\n".join(entry(path, PUBLIC[path]) for path in paths)


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = re.sub(r"<!-- every name in (\S+) -->", lambda match: entries_of(match[1]), markdown)
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)
