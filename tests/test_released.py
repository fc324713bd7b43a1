"""The last release's documented programs and examples still work. Never edit tests/released: mend the code."""

import ast
import functools
import inspect
import runpy
import shutil
from pathlib import Path

import pytest
from support.programs import (
    RELEASED,
    ROOT,
    blocks,
    commands_in,
    pages_with_programs,
    run_blocks,
    run_suite_command,
    suite_commands,
    use_examples,
    use_small_budgets,
    user_pages,
)

import covey
from covey.cli.arguments import parse

# Each break that was made on purpose: the file, its old text, and the new text that CHANGELOG.md tells users to write.
UPGRADE_STEPS: list[tuple[str, str, str]] = [
    ("examples/loss_term.py", "kl_coef", "uniform_coef"),
    ("docs/own-algorithm.md", "algo.kl-coef", "algo.uniform-coef"),
]

PAGES = [page.relative_to(RELEASED).as_posix() for page in pages_with_programs(user_pages(RELEASED))]
EXAMPLES = sorted(f"examples/{example.name}" for example in RELEASED.glob("examples/*.py"))
SCRIPTS = ("examples/protocol.py", "examples/train_junctions.py")  # they train as soon as they are imported


@pytest.fixture(autouse=True)
def release(monkeypatch):
    """The released files, as a user who has followed the changelog has them."""
    folder = shutil.copytree(RELEASED, Path("release"))
    for name, old, new in UPGRADE_STEPS:
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))
    use_small_budgets(monkeypatch)
    use_examples(folder, monkeypatch)
    return folder


def program_of(root, name):
    """A page's blocks or an example's text, with the text of the examples that it names."""
    if not (root / name).exists():
        return None
    program = blocks(root / name) if name.endswith(".md") else (root / name).read_text()
    return program, [path.read_text() for path in sorted(root.glob("examples/*.py")) if path.stem in str(program)]


def changed(names):
    """test_docs.py runs today's programs, so a released one that is still the same need not be run again."""
    return [name for name in names if program_of(RELEASED, name) != program_of(ROOT, name)]


def assert_names_exist(code):
    """Run only a program's imports, and check its calls of Covey's functions against their signatures."""
    nodes = list(ast.walk(ast.parse(code)))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), {})
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "covey":
            getattr(covey, node.attr)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        first, *path = ast.unparse(call.func).split(".")
        if first == "covey" and all(map(str.isidentifier, path)):
            function = functools.reduce(getattr, path, covey)
            if inspect.isfunction(function):
                inspect.signature(function).bind(*call.args, **{each.arg: None for each in call.keywords if each.arg})


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("from covey.parts import gone", ImportError),
        ("import covey\nclass Mine(covey.Gone): pass", AttributeError),
        ("import covey\ncovey.load('run', gone=1)", TypeError),
        ("import covey\ncovey.train('mappo')", TypeError),
    ],
)
def test_a_name_or_a_parameter_that_is_gone_is_noticed(code, error):
    with pytest.raises(error):
        assert_names_exist(code)


@pytest.mark.parametrize("page", PAGES)
def test_a_released_pages_names_exist_and_its_commands_parse(release, page):
    for language, text in blocks(release / page):
        if language == "python":
            assert_names_exist(text)
        for words in commands_in(text) if language == "console" else ():
            parse(words)


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_released_example_is_imported(example):
    if "sumo" in example:
        pytest.importorskip("sumo")
    assert_names_exist(Path(example).read_text())
    if example not in SCRIPTS:
        runpy.run_path(example)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.ci if page == "README.md" else pytest.mark.slow) for page in changed(PAGES)],
)
def test_a_released_page_runs(release, page):
    run_blocks(blocks(release / page))


@pytest.mark.slow
@pytest.mark.parametrize("script", changed(SCRIPTS))
def test_a_released_script_runs(script):
    runpy.run_path(script)


@pytest.mark.slow
@pytest.mark.parametrize("command", sorted(set(suite_commands(RELEASED)) - set(suite_commands(ROOT))))
def test_a_released_command_for_an_outside_environment_trains(command):
    run_suite_command(command)
