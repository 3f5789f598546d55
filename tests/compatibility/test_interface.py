"""Programs written against the first release keep working. `interface.json` lists all that it offered."""

import inspect
import json
from functools import reduce
from pathlib import Path

import typer

import mmcontent
from mmcontent.cli.commands import app
from mmcontent.config.defaults import DataSize, ModelSize, complete
from mmcontent.config.settings import build_recipe

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures/format_1/interface.json").read_text())


def test_every_name_keeps_its_arguments_in_their_order():
    for name, arguments in RELEASED["python"].items():
        assert name.partition(".")[0] in mmcontent.__all__
        found = reduce(getattr, name.split("."), mmcontent)
        parameters = {} if name == "UserError" else inspect.signature(found).parameters
        assert set(arguments) <= set(parameters), name
        positional = [key for key, one in parameters.items() if one.kind < one.VAR_POSITIONAL and key != "self"]
        assert positional[: len(arguments)] == arguments[: len(positional)], name
        added = [one for key, one in parameters.items() if key not in [*arguments, "self"]]
        assert all(one.default is not one.empty or one.kind == one.VAR_KEYWORD for one in added), name


def test_every_command_keeps_its_flags():
    for words, flags in RELEASED["commands"].items():
        command = reduce(lambda group, word: group.commands[word], words.split(), typer.main.get_command(app))
        offered = [name for one in command.params for name in [*one.opts, *one.secondary_opts]]
        assert set(flags) - {"ARGUMENT"} <= set(offered), words
        assert sum(not name.startswith("-") for name in offered) >= flags.count("ARGUMENT"), words


def test_a_recipe_of_format_1_keeps_every_key_and_default():
    least = build_recipe({"format": 1, "data": "-", "output": "-"})
    assert build_recipe(RELEASED["recipe"]) == least
    completed = complete(least, DataSize(instances=81, images=1377, several_photos=0), ModelSize())
    train = completed.train
    assert (completed.tune, train.lr, train.batch_size, train.interpolate) == ("head", 5e-4, 192, 0.4)
    assert (train.patch_dropout, completed.objective.bank, completed.objective.setting) == (0, 0, 0)
