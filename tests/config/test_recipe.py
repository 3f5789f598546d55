import re
import subprocess
import sys
from pathlib import Path

import pytest

from mmcontent import UserError
from mmcontent.config.migrate import migrate
from mmcontent.config.settings import build_recipe, merge, parse_settings, read_settings

ROOT = Path(__file__).parents[2]
LEAST = {"data": "d.csv", "output": "o"}


SHIPPED = [
    path.relative_to(ROOT) for path in sorted(ROOT.glob("recipes/**/*.yaml")) if path.parent.name != "accelerate"
]


@pytest.mark.parametrize("path", SHIPPED, ids=str)
def test_every_shipped_recipe_is_valid_from_any_folder_and_needs_no_migration(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = read_settings(path)
    assert "format" not in settings
    assert migrate("recipe", settings, path) == settings
    assert build_recipe(LEAST | settings).output in ("o", f"runs/{path.stem}")


def test_values_keep_their_meaning(tmp_path):
    (tmp_path / "r.yaml").write_text("data: a.csv\noutput: 007\nvalidation:\ntrain:\n  lr: 1e-4\n  epochs: 3\n")
    overrides = parse_settings(["train.steps=010", "cache=false", "data=[a.csv, b=c.csv]"])
    recipe = build_recipe(merge(read_settings(tmp_path / "r.yaml"), overrides))
    assert (recipe.output, recipe.train.lr, recipe.cache, recipe.data) == ("007", 1e-4, False, ["a.csv", "b=c.csv"])
    assert (recipe.train.steps, recipe.train.epochs) == (10, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.stpes": 1}, "Did you mean train.steps"),
        ({"lr": 1}, "Did you mean train.lr"),
        ({"tune": "last:0"}, "tune=last:0 is not valid: use auto"),
        ({"train.lr": "nan"}, "train.lr=nan"),
        ({"train.interpolate": 2}, "train.interpolate=2 .* 1"),
        ({"cache": "maybe"}, "cache=maybe .*boolean.*auto"),
        ({"train.steps": 1, "train.epochs": 1}, "Keep one"),
        ({"train.batch_size": 3}, "at least 4"),
    ],
)
def test_a_bad_setting_names_the_key_and_the_fix(settings, message):
    with pytest.raises(UserError, match=message):
        build_recipe(LEAST | settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("seed: 1\nseed: 2", "line 2: 'seed' is given twice"),
        ("train.lr: 1\ntrain: {lr: 2}", "duplicated key 'train.lr'"),
        ("format: 99", "Upgrade"),
        ("image,caption", "data="),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_settings(tmp_path / "r.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("data=nowhere.csv output=o", "nowhere.csv does not exist"),
        ("data=empty.csv output=o", "empty.csv is empty"),
        ("data=missing.csv output=o", "missing.csv, line 2: .*gone.png does not exist"),
        ("data=empty.csv output=o trian.lr=1", "Did you mean train.lr"),
        ("nowhere.yaml", "nowhere.yaml is not a file"),
        ("data=empty.csv", "output=runs/shop"),
    ],
)
def test_mistakes_get_one_line_before_any_model_library_loads(tmp_path, words, cause):
    (tmp_path / "empty.csv").write_text("image,caption\n")
    (tmp_path / "missing.csv").write_text("image\ngone.png\n")
    program = "import sys; sys.modules['transformers'] = None; from mmcontent.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "train", *words.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert re.fullmatch(f"(Read .*\n)?Error: .*{cause}.*\n", result.stderr)
    assert not (tmp_path / "o").exists()


def test_help_needs_no_heavy_library():
    program = "import sys; sys.modules.update(torch=None, numpy=None); from mmcontent.cli import main; main()"
    assert "train" in subprocess.check_output([sys.executable, "-c", program, "--help"], text=True)


@pytest.mark.parametrize(
    ("module", "error", "advice"),
    [
        ("mmcontent.training.trainer", "RuntimeError('CUDA out of memory')", "train.micro_batch"),
        ("mmcontent.variants.engines.diffusion.engine", "MemoryError", "diffusion.offload"),
        ("mmcontent.search.gallery", "RuntimeError('CUDA out of memory')", "run on the CPU"),
        ("mmcontent.search.gallery", "MemoryError", "less data"),
    ],
)
def test_the_advice_on_memory_fits_the_work_that_ran_out_of_it(cli, monkeypatch, module, error, advice):
    monkeypatch.setattr("mmcontent.cli.entry.app", lambda **_: exec(f"raise {error}", {"__name__": module}))
    result = cli("any")
    assert result.code == 2 and advice in result.err
    assert ("train." in result.err) == advice.startswith("train.")
