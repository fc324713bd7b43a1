"""MkDocs hooks that bring the files outside docs/ into the site, so that the same links work there and in a clone."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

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


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)
