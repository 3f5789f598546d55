"""Programs that follow an earlier manual keep working, but for the breaks that CHANGELOG.md lists.

Each `interface.json` holds the Python names, commands and recipe keys of one version's manual.
"""

import inspect
import json
from functools import reduce
from pathlib import Path

import pytest
import typer

import mmcontent
from mmcontent.cli.commands import app
from mmcontent.config.schema import recipe_fields
from support.helpers import recipe

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=[1, 2])
def released(request):
    return json.loads((ROOT / f"tests/fixtures/format_{request.param}/interface.json").read_text())


def unlisted(breaks):
    """Those of the breaks that no entry of the changelog names in full. A break is some words, such as a flag's."""
    entries = (ROOT / "CHANGELOG.md").read_text("utf-8").split("\n- ")
    return [words for words in breaks if not any(all(word in entry for word in words) for entry in entries)]


def python_breaks(name, arguments):
    """An argument with a star before it could only be given by keyword."""
    try:
        found = reduce(getattr, name.split("."), mmcontent)
    except AttributeError:
        return [(name if hasattr(mmcontent, name.partition(".")[0]) else name.partition(".")[0],)]
    if not arguments:
        return []
    parameters = {key: one for key, one in inspect.signature(found).parameters.items() if key != "self"}
    names = [argument.lstrip("*") for argument in arguments]
    positional = [key for key, one in parameters.items() if one.kind < one.VAR_POSITIONAL]
    moved = [old for old, new in zip(arguments, positional, strict=False) if old != new and old[0] != "*"]
    required = [key for key, one in parameters.items() if one.default is one.empty and one.kind < one.VAR_POSITIONAL]
    return [(name, key) for key in [*set(names) - set(parameters), *moved[:1], *set(required) - set(names)]]


def test_every_python_name_keeps_its_arguments_in_their_order(released):
    assert (
        unlisted([one for name, arguments in released["python"].items() for one in python_breaks(name, arguments)])
        == []
    )


def test_every_command_keeps_its_flags(released):
    breaks = []
    for words, flags in released["commands"].items():
        command = typer.main.get_command(app)
        for word in words.split():
            if hasattr(command, "commands"):  # else the word is now an argument, as in `prepare grocery`
                command = command.commands.get(word)
        if command is None:
            breaks.append((f"mmcontent {words}",))
            continue
        offered = [name for one in command.params for name in [*one.opts, *one.secondary_opts]]
        breaks += [(words, flag) for flag in set(flags) - {"ARGUMENT", *offered}]
        assert sum(not name.startswith("-") for name in offered) >= flags.count("ARGUMENT"), words
    assert unlisted(breaks) == []


def test_every_recipe_key_is_still_there(released):
    assert unlisted([(key,) for key in released["recipe"].keys() - dict(recipe_fields())]) == []


def test_a_recipe_that_states_its_format_keeps_that_formats_defaults(released):
    spelt_out = released["recipe"] | {"data": "-", "output": "-"}
    assert recipe({key: spelt_out[key] for key in ("format", "data", "output")}).flat() == recipe(spelt_out).flat()
