"""Write the pages that come from the code: docs/api.md and docs/reference.md.

python docs/update.py
"""

import ast
import inspect
import re
from enum import EnumType
from itertools import pairwise
from pathlib import Path
from typing import get_args, get_type_hints

import typer

import mmcontent
from mmcontent.cli.commands import app
from mmcontent.config.fields import MAY_CHANGE
from mmcontent.config.schema import SECTIONS, Recipe, recipe_fields
from mmcontent.utils.registry import Registry

DOCS = Path(__file__).parent
REFERENCE_OPENING = """# Commands and recipe keys

`python docs/update.py` writes this page from the code. `mmcontent COMMAND --help` prints a command's part of it.

## Commands

A fault that you can fix ends with exit status 2 and one line that gives the cause and the fix.
[The rule for outputs](files.md#which-files-a-command-replaces) says what `--overwrite` allows.
"""
KEYS_OPENING = """
## Recipe keys

[Training](training.md) shows how to give them. ↻ marks a key that a resumed run may change. An empty default is either
none, or chosen from the data and the model.
"""
API_OPENING = """# API reference

These are the names in `mmcontent.__all__`. Anything else may change. [Python](python.md) shows them in use, and
`python docs/update.py` writes this page from the docstrings.
"""


def field_docstrings(section):
    """The text below each field of a section, on one line."""
    docstrings = {}
    for owner in section.__mro__:
        if owner.__module__.startswith("mmcontent") and not owner.__name__.startswith("_"):
            body = ast.parse(inspect.getsource(owner)).body[0].body
            for field, below in pairwise(body):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    docstrings[field.target.id] = " ".join(below.value.value.split())
    return docstrings


def shown(value):
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    if value is None or value == "":
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def key_tables():
    tables = {}
    for key, field in recipe_fields():
        section, _, name = key.rpartition(".")
        owner = type(Recipe.model_fields[section].default) if section in SECTIONS else Recipe
        meaning = field.description or field_docstrings(owner)[name]
        mark = " ↻" if MAY_CHANGE in field.metadata else ""
        default = shown(field.get_default(call_default_factory=True))
        tables.setdefault(section or "Top level", []).append(f"| `{key}`{mark} | {default} | {meaning} |\n")
    header = "| Key | Default | Meaning |\n|---|---|---|\n"
    return "".join(f"\n### {title}\n\n{header}{''.join(rows)}" for title, rows in tables.items())


def choices_of(annotation):
    if isinstance(annotation, EnumType):
        return [member.value for member in annotation]
    return [choice for inner in get_args(annotation) for choice in choices_of(inner)]


def command_tables(command, words="mmcontent"):
    if hasattr(command, "commands"):
        return "".join(command_tables(inner, f"{words} {name}") for name, inner in command.commands.items())
    rows = []
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        names = (
            [*parameter.opts, *parameter.secondary_opts] if is_option else [parameter.metavar or parameter.name.upper()]
        )
        default = "required" if parameter.required else "" if parameter.default is False else shown(parameter.default)
        meaning = " ".join((parameter.help or "").split())
        if choices := choices_of(get_type_hints(command.callback)[parameter.name]):
            meaning += f" One of {', '.join(map(shown, choices))}."
        rows.append(f"| {', '.join(map(shown, names))} | {default} | {meaning.strip()} |\n")
    table = f"\n| Argument | Default | Meaning |\n|---|---|---|\n{''.join(rows)}" if rows else ""
    return f"\n### {words}\n\n{inspect.cleandoc(command.help)}\n{table}"


def signature(name, function):
    """With no annotations, which the docstring makes up for."""
    given = inspect.signature(function)
    parameters = [one.replace(annotation=one.empty) for one in given.parameters.values() if one.name != "self"]
    return f"{name}{given.replace(parameters=parameters, return_annotation=given.empty)}"


def as_markdown(docstring):
    """A Google-style docstring, with its sections as lists and its other indented blocks as code."""
    paragraphs = []
    for paragraph in re.split(r"\n\n(?=\S)", inspect.cleandoc(docstring)):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:"):
            paragraph = f"{title}\n\n" + re.sub(r"(?m)^    (\S+):", r"- `\1`:", body).replace("\n        ", "\n  ")
        elif title in ("Returns:", "Yields:", "Raises:"):
            paragraph = " ".join(paragraph.split())
        elif title == "Example:":
            paragraph = f"{title}\n\n{body}"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs) + "\n"


def methods(owner):
    """The public methods that have a docstring, and come from this package."""
    for name, method in inspect.getmembers(owner, inspect.isroutine):
        is_ours = (getattr(method, "__module__", None) or "").startswith("mmcontent")
        if is_ours and not name.startswith("_") and method.__doc__:
            yield name, method


def api_entry(name):
    value = getattr(mmcontent, name)
    entry = f"\n## {name}\n\n"
    if isinstance(value, Registry):
        return entry + f"The [registry](python.md#extending) of each {value.kind}.\n"
    if isinstance(value, str):
        return entry + "The package's version.\n"
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    if function and name != "Recipe":
        entry += f"`{signature(name, function)}`\n\n"
    entry += as_markdown(value.__doc__)
    for method_name, method in methods(value) if inspect.isclass(value) else ():
        entry += f"\n### {name}.{method_name}\n\n`{signature(method_name, method)}`\n\n{as_markdown(method.__doc__)}"
    return entry


def pages():
    """What each file should hold."""
    commands = command_tables(typer.main.get_command(app))
    return {
        DOCS / "reference.md": REFERENCE_OPENING + commands + KEYS_OPENING + key_tables(),
        DOCS / "api.md": API_OPENING + "".join(map(api_entry, sorted(mmcontent.__all__, key=str.lower))),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
