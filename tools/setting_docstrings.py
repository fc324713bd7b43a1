"""A Griffe extension for the API reference, which shows each setting with its default and its help text."""

import ast
from typing import Any

import griffe


class SettingDocstrings(griffe.Extension):
    def on_attribute_instance(self, *, node: Any, attr: griffe.Attribute, **_: Any) -> None:
        if isinstance(attr.value, griffe.ExprCall) and attr.value.canonical_name == "setting":
            default, help_text = node.value.args
            if isinstance(help_text, ast.Constant):
                attr.value, attr.docstring = ast.unparse(default), griffe.Docstring(help_text.value, parent=attr)
                attr.labels = {"setting"}
