"""Write docs/api.md from the signatures and docstrings of the public names. A name with no docstring is an error."""

import ast
import inspect
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import covey
import covey.core
import covey.parts

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

This page is generated from the docstrings. Every name that has an entry here is public, and
[keeps working](runs.md#what-stays-compatible) in later releases. [Concepts](concepts.md) defines the words role, side,
team, run, preset, compiled and hosted. The guides to [methods](own-algorithm.md) and to [networks](networks.md) show
the pieces in use.

An array's type gives its shape, as in `Float["time env agent"]`. In a shape, `...` and `*batch` stand for any
leading axes. The axes `head` and `choice` belong to the discrete part of an [action](#action), and `dim` belongs to its
continuous part. A tree is a JAX pytree.

The signatures also use these types, which have no entry of their own:

| Type | Meaning |
|---|---|
| `Player` | An algorithm, a script, `"random"`, a run or a loaded policy. Each function says which it accepts. |
| `Players` | One `Player` for all the agents, or a mapping from each team's name to a `Player`. |
| `EnvLike` | An environment's name, a function or a module that builds the environment, or a compiled `Env`. |
| `EncoderFactory` | A class that is built as `Class(spec, key)`, and that maps an `Observation` to a feature vector. |
| `Score` | One number from each episode. It has the array `values`, their `mean`, and its 95% interval `ci95`. |
| `Roster` | A `Team` or an `EnvSpec`. |
| `Hidden` | A network's recurrent state, which is a tree of arrays, or None if the network has no memory. |
| `Outputs` | What the network computes, as the description of its class says. |
| `_Paths` | A path, or a list of paths. |
"""
PACKAGES = {
    covey: "The functions that train, evaluate and compare policies, their results, and the built-in algorithms.",
    covey.core: "The types that environments, policies and algorithms are written against.",
    covey.parts: "The pieces that algorithms are built from: networks, losses, and the base classes called drivers.",
}
ALIASES = {
    "Metrics": "A dict that maps each metric's name to a number, or to an array with one number for each agent.",
    "Mode": 'How a policy chooses its actions: `"explore"` in training, and otherwise `"greedy"` or `"sample"`.',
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
LONGEST_SIGNATURE = 88  # a longer one gets a line for each argument


def definition(thing: object) -> ast.stmt:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def type_text(annotation: ast.expr) -> str:
    """A type without the quotes of forward references, and with `Float[Array, "time"]` as `Float["time"]`."""
    return re.sub(r"\[Array, ' ?([^']*)'\]", r'["\1"]', ast.unparse(annotation)).replace("'", "")


def declaration(name: str, annotation: ast.expr, default: ast.expr | None) -> str:
    """An argument or a field, as in `seed: int = 0`."""
    text = f"{name}: {type_text(annotation)}"
    return text if default is None else f"{text} = " + ast.unparse(default).replace("'", '"')


def arguments_of(function: ast.FunctionDef) -> dict[str, str]:
    """The declaration of each argument, by name. A `*` comes before the keyword-only arguments."""
    arguments = function.args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    found = {
        each.arg: declaration(each.arg, each.annotation, default)
        for each, default in zip(arguments.args, defaults, strict=True)
        if each.arg not in ("self", "cls")
    }
    if arguments.kwonlyargs:
        found["*"] = "*"
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        found[each.arg] = declaration(each.arg, each.annotation, default)
    if rest := arguments.kwarg:
        found[f"**{rest.arg}"] = declaration(f"**{rest.arg}", rest.annotation, None)
    return found


def decorators_of(function: ast.FunctionDef) -> set[str]:
    return {ast.unparse(each) for each in function.decorator_list}


def signature(name: str, function: ast.FunctionDef) -> str:
    arguments = arguments_of(function).values()
    returns = "" if function.name == "__init__" else f" -> {type_text(function.returns)}"
    text = f"{name}({', '.join(arguments)}){returns}"
    if len(text) > LONGEST_SIGNATURE:
        text = "\n".join([f"{name}(", *(f"    {argument}," for argument in arguments), f"){returns}"])
    marks = "".join(f"@{each}\n" for each in decorators_of(function) & {"classmethod", "staticmethod"})
    # The tests run every block that is marked `python`, and a signature cannot be run.
    return f"```py\n{marks}{text}\n```"


def split_docstring(name: str, node: ast.stmt) -> tuple[list[str], dict[str, str]]:
    """A docstring's paragraphs, each on one line, and the text of its sections by their titles."""
    docstring = ast.get_docstring(node)
    assert docstring, f"{name} has no docstring"
    text, *rest = re.split(r"^(Args|Attributes|Returns):\n", docstring, flags=re.MULTILINE)
    paragraphs = [one_line(paragraph) for paragraph in text.strip().split("\n\n")]
    return paragraphs, dict(zip(rest[::2], rest[1::2], strict=True))


def one_line(text: str) -> str:
    return " ".join(text.split())


def entries(section: str) -> dict[str, str]:
    """The meaning of each name in an Args or an Attributes section."""
    found = re.findall(r"^ {4}([*\w]+): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return {name: one_line(meaning) for name, meaning in found}


def listing(title: str, meanings: dict[str, str]) -> str:
    return f"**{title}:**\n\n" + "\n".join(f"- `{name}`: {meaning}" for name, meaning in meanings.items())


def describe_sections(name: str, sections: dict[str, str], function: ast.FunctionDef) -> list[str]:
    """The Args and Returns sections that describe `function`. Args must list all of its arguments, in order."""
    parts = []
    if "Args" in sections:
        meanings, expected = entries(sections["Args"]), [each for each in arguments_of(function) if each != "*"]
        assert list(meanings) == expected, f"The Args of {name} must be {expected}"
        parts.append(listing("Arguments", meanings))
    if "Returns" in sections:
        parts.append(f"**Returns:** {one_line(sections['Returns'])}")
    return parts


def describe_function(name: str, function: ast.FunctionDef, remarks: Sequence[str] = ()) -> str:
    paragraphs, sections = split_docstring(name, function)
    return "\n\n".join([signature(name, function), *paragraphs, *remarks, *describe_sections(name, sections, function)])


def own_statements(kind: type) -> list[ast.stmt]:
    """The body of a class, after those of its private bases. What a public base defines is listed there."""
    found = []
    for base in reversed(kind.__mro__):
        is_covered = base is not kind and any(issubclass(other, base) for other in public_bases(kind))
        if base.__module__.startswith("covey.") and not is_covered:
            found += definition(base).body
    return found


def public_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__[1:] if any(base is each for each in PUBLIC)]


def fields_of(statements: list[ast.stmt], with_defaults: bool) -> dict[str, str]:
    """The declaration of each public field, by name."""
    found = {}
    for each in statements:
        if isinstance(each, ast.AnnAssign) and not re.match(r"_|\w+: ClassVar", ast.unparse(each)):
            default = each.value if with_defaults else None
            if isinstance(default, ast.Call) and ast.unparse(default.func).endswith("field"):
                default = next((keyword.value for keyword in default.keywords if keyword.arg == "default"), None)
            found[each.target.id] = declaration(each.target.id, each.annotation, default)
    return found


def describe_members(name: str, kind: type, methods: dict[str, ast.FunctionDef]) -> list[str]:
    """A list of the documented properties, and then a section for each documented method."""
    properties, sections = {}, []
    for method, function in methods.items():
        if not ast.get_docstring(function) or (method.startswith("_") and method != "__call__"):
            continue
        remarks = ["A subclass must define it."] if method in getattr(kind, "__abstractmethods__", ()) else []
        if decorators_of(function) & {"property", "cached_property"}:
            paragraphs, _ = split_docstring(method, function)
            properties[declaration(method, function.returns, None)] = " ".join([*paragraphs, *remarks])
        else:
            sections.append(f"#### `{name}.{method}`\n\n{describe_function(method, function, remarks)}")
    return [listing("Properties", properties), *sections] if properties else sections


def describe_class(name: str, kind: type) -> str:
    parts, sections = split_docstring(name, definition(kind))
    if issubclass(kind, covey.core.Algorithm) and "name" in vars(kind):
        return f"{' '.join(parts)} Its name is `{kind.name}`, and `covey train {kind.name} --help` lists its settings."
    statements = own_statements(kind)
    methods = {each.name: each for each in statements if isinstance(each, ast.FunctionDef)}
    fields = fields_of(statements, with_defaults=name not in RESULTS)
    if issubclass(kind, covey.core.Settings):
        names = [f"`{option.name}`" for option in list(kind.options().values())]
        parts += [f"**Settings:** {', '.join(names)}."] if names else []
    elif "__init__" in methods and name not in RESULTS:
        parts = [signature(name, methods["__init__"]), *parts, *describe_sections(name, sections, methods["__init__"])]
    elif "Attributes" in sections:
        meanings = entries(sections["Attributes"])
        parts.append(listing("Attributes", {fields.get(each, each): meaning for each, meaning in meanings.items()}))
    elif fields and "start" not in methods:
        parts.append("**Attributes:** " + ", ".join(f"`{field}`" for field in fields.values()) + ".")
    return "\n\n".join([*parts, *describe_members(name, kind, methods)])


def describe(name: str, thing: object) -> str:
    if name in ALIASES:
        return ALIASES[name]
    if inspect.isclass(thing):
        return describe_class(name, thing)
    function = inspect.unwrap(thing)
    node = definition(function)
    # A default that is the name of a constant is shown as its value.
    node.args.kw_defaults = [
        ast.Constant(function.__globals__[each.id]) if isinstance(each, ast.Name) else each
        for each in node.args.kw_defaults
    ]
    return describe_function(name, node)


def page() -> str:
    parts = [INTRODUCTION.strip()]
    for package, summary in PACKAGES.items():
        parts.append(f"## `{package.__name__}`\n\n{summary}")
        for name in sorted(package.__all__, key=str.lower):
            parts.append(f"### `{name}`\n\n{describe(name, getattr(package, name))}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
