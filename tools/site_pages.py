"""MkDocs hooks that list the public names, and bring in the files outside docs/, so that links work as in a clone."""

import json
import re
from pathlib import Path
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


def entry(path: str, thing: Any) -> str:
    """The directive for mkdocstrings. A class shows what it inherits from private classes, which have no entry."""
    options: dict[str, Any] = {}
    if isinstance(thing, type) and issubclass(thing, covey.core.Algorithm) and "name" in vars(thing):
        options = {"members": False, "show_bases": False, "merge_init_into_class": False}
    elif isinstance(thing, type):
        listed = {base for parent in thing.__mro__[1:] if parent in PUBLIC.values() for base in parent.__mro__}
        private = [base for base in thing.__mro__[1:] if base not in listed and base.__module__.startswith("covey.")]
        options = {"inherited_members": [name for base in private for name in vars(base) if not name.startswith("_")]}
        is_result = path == f"covey.{thing.__name__}"  # which Covey builds, and a user only reads
        options["merge_init_into_class"] = not is_result and not issubclass(thing, covey.core.Settings)
    return f"::: {path}\n    options: {json.dumps(options)}"


def entries_of(package: str) -> str:
    paths = sorted((path for path in PUBLIC if path.rpartition(".")[0] == package), key=str.lower)
    return "\n\n".join(entry(path, PUBLIC[path]) for path in paths)


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = re.sub(r"<!-- every name in (\S+) -->", lambda match: entries_of(match[1]), markdown)
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)
