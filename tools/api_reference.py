"""Write docs/api.md from the signatures and docstrings of the public names. A name with no docstring is an error."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import covey
import covey.core
import covey.parts
from covey.core.settings import offered_options

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

This page is generated from the docstrings. All that it lists is public, and
[keeps working](runs.md#what-stays-compatible). The guides to [methods](own-algorithm.md) and to
[networks](networks.md) show the pieces in use.

An array's type gives its shape, as in `Float["time env agent"]`. In a shape, `...` and `*batch` stand for any
leading axes.
"""
PACKAGES = {
    covey: "Training, evaluating, and the built-in algorithms.",
    covey.core: "The types that environments, policies and algorithms are written against.",
    covey.parts: "The drivers, losses and networks that algorithms are built from.",
}
ALIASES = {
    "Metrics": "A dict from a metric's name to a number, or to an array with one for each agent.",
    "Mode": 'How a policy is to act: `"explore"` in training, and otherwise `"greedy"` or `"sample"`.',
}
# Covey builds these, and a user only reads them.
RESULTS = (
    "Arena",
    "Batch",
    "Evaluation",
    "Exploitability",
    "LearnerState",
    "Report",
    "Run",
    "Status",
    "Study",
    "TrainedPolicy",
    "Tuning",
)
PUBLIC = [getattr(package, name) for package in PACKAGES for name in package.__all__]


def definition(thing: object) -> ast.stmt:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def shortened(text: str) -> str:
    """jaxtyping's `Float[Array, "time"]` as `Float["time"]`."""
    text = re.sub(r"\[Array, ' ?([^']*)'\]", r'["\1"]', text)
    return re.sub(r"(:|->) '(\w+)'", r"\1 \2", text)


def signature(name: str, function: ast.FunctionDef) -> str:
    arguments = function.args
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    returns = f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    return shortened(f"{name}({ast.unparse(arguments)}){returns}")


def prose(docstring: str) -> str:
    """Paragraphs on one line each, with an Attributes section as a list."""
    text, _, attributes = docstring.partition("\nAttributes:\n")
    paragraphs = [" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n")]
    entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", attributes, re.MULTILINE)
    listed = "\n".join(f"- `{name}`: {' '.join(meaning.split())}" for name, meaning in entries)
    return "\n\n".join([*paragraphs, listed]).strip()


def describe_function(name: str, function: object) -> str:
    node = definition(inspect.unwrap(function))
    assert ast.get_docstring(node), f"{name} has no docstring"
    return f"`{signature(name, node)}`\n\n{prose(ast.get_docstring(node))}"


def members(kind: type) -> dict[str, ast.FunctionDef]:
    """Its documented methods, with those of its private bases. Those of a public base are listed there."""
    found = {}
    for base in reversed(kind.__mro__):
        is_covered = base is not kind and any(issubclass(other, base) for other in public_bases(kind))
        if base.__module__.startswith("covey.") and not is_covered:
            found |= {node.name: node for node in definition(base).body if isinstance(node, ast.FunctionDef)}
    return found


def public_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__[1:] if any(base is each for each in PUBLIC)]


def describe_class(name: str, kind: type) -> str:
    node = definition(kind)
    assert ast.get_docstring(node), f"{name} has no docstring"
    parts, methods = [prose(ast.get_docstring(node))], members(kind)
    if issubclass(kind, covey.core.Algorithm) and "name" in vars(kind):
        return f"{parts[0]} Its name is `{kind.name}`, and `covey train {kind.name} --help` lists its settings."
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign) and not each.target.id.startswith("_")]
    if issubclass(kind, covey.core.Settings):
        names = [f"`{option.name}`" for option in offered_options(kind)]
        parts += [f"Settings: {', '.join(names)}."] if names else []
    elif "__init__" in methods and name not in RESULTS:
        parts.insert(0, f"`{signature(name, methods['__init__'])}`")
    elif fields and "Attributes:" not in ast.get_docstring(node) and ("start" not in methods):
        listed = (shortened(ast.unparse(field)) for field in fields if "ClassVar" not in ast.unparse(field))
        shown = [re.sub(r" = (eqx\.|dataclasses\.)?field\(.*", "", field) for field in listed]
        parts += ["Fields: " + ", ".join(f"`{field}`" for field in shown) + "."] if shown else []
    rows = []
    for method, function in methods.items():
        if (docstring := ast.get_docstring(function)) and (not method.startswith("_") or method == "__call__"):
            decorators = {ast.unparse(each) for each in function.decorator_list}
            is_property = bool({"property", "cached_property"} & decorators)
            title = (
                shortened(f"{method}: {ast.unparse(function.returns)}") if is_property else signature(method, function)
            )
            must = (
                " You must define it." if "abstractmethod" in decorators and method in kind.__abstractmethods__ else ""
            )
            rows.append(f"- `{title}`  \n  {prose(docstring).replace(chr(10) * 2, ' ')}{must}")
    return "\n\n".join([*parts, "\n".join(rows)]).strip()


def describe(name: str, thing: object) -> str:
    if name in ALIASES:
        return ALIASES[name]
    return describe_class(name, thing) if inspect.isclass(thing) else describe_function(name, thing)


def page() -> str:
    parts = [INTRODUCTION.strip()]
    for package, summary in PACKAGES.items():
        parts.append(f"## `{package.__name__}`\n\n{summary}")
        for name in sorted(package.__all__, key=str.lower):
            parts.append(f"### `{name}`\n\n{describe(name, getattr(package, name))}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
