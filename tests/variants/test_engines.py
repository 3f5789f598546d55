"""Engines from outside the package, and the public `make_variants`."""

import sys
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import mmcontent
from mmcontent.records.reading import read_records
from mmcontent.variants.store import GenerationFailure
from support.helpers import words
from support.variants import NO_MODELS

MODULE = """
from PIL import Image
import mmcontent

class Flat(mmcontent.Engine):
    def paint(self, source, spec):
        return Image.new("RGB", (200, 100), ({level}, 0, 0))
"""


class Negative(mmcontent.Engine):
    style: ClassVar = {"medium": ["a negative of"]}

    def paint(self, source, spec):
        return ImageOps.invert(source.image)


def test_a_class_with_only_paint_makes_captioned_variants(catalog, tmp_path):
    records = read_records(catalog)[:3]
    table = pd.DataFrame({"image": [str(one.image) for one in records], "caption": [one.caption for one in records]})
    made = mmcontent.make_variants(table, tmp_path / "out", engine=Negative, per_image=1, size=64)
    assert made.contact_sheet.is_file() and "3 variants" in repr(made)
    for variant, source in zip(read_records(made.data), records, strict=True):
        assert (variant.caption, variant.source) == (f"a negative of {source.caption}", source.image)
        assert variant.engine.endswith(":Negative")
        expected = 255 - np.asarray(Image.open(source.image).convert("RGB").resize((64, 64)), int)
        assert np.abs(np.asarray(Image.open(variant.image)) - expected).mean() < 6


def test_an_import_path_works_on_the_command_line_and_an_edit_to_it_repaints(cli, catalog, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for level in (50, 200):
        (tmp_path / "my_engines.py").write_text(MODULE.format(level=level))
        monkeypatch.delitem(sys.modules, "my_engines", raising=False)
        engines = ["--engine", "my_engines:Flat", "--engine", "crops", "--engine", "compose"]
        assert (
            cli("variants", catalog, "--out", tmp_path / "out", "--per-image", 3, *engines, *words(NO_MODELS)).code == 0
        )
        variants = read_records(tmp_path / "out")
        assert sorted(one.engine for one in variants) == sorted(["my_engines:Flat", "crops", "compose"] * 8)
        image = Image.open(next(one.image for one in variants if "Flat" in one.engine))
        assert image.size == (48, 24) and image.getpixel((5, 5))[0] == pytest.approx(level, abs=2)


@pytest.mark.parametrize(
    ("engine", "message"),
    [("compost", "compose, diffusion, crops"), ("no_such:Engine", "Cannot import"), ("os:getcwd", "is no engine")],
)
def test_a_wrong_engine_is_named_before_anything_is_written(cli, catalog, tmp_path, engine, message):
    result = cli("variants", catalog, "--out", tmp_path / "out", "--engine", engine)
    assert result.code == 2 and message in result.err and not (tmp_path / "out").exists()


def test_failures_are_retried_and_the_engine_is_closed(catalog, tmp_path):
    events = []

    class Flaky(mmcontent.Engine):
        def paint(self, source, spec):
            events.append(spec.seed)
            return GenerationFailure("smudged") if len(events) == 1 else source.image

        def close(self):
            events.append("closed")

    made = mmcontent.make_variants(catalog, tmp_path / "out", engine=Flaky, per_image=1, size=32)
    assert (len(made.variants), made.rejected, len(set(events)), events[-1]) == (8, 1, 10, "closed")
    assert "smudged" in (tmp_path / "out/verdicts.csv").read_text()


def test_misuse_gets_a_message(catalog, tmp_path):
    class Forgetful(mmcontent.Engine):
        def paint(self, source, spec):
            pass

    with pytest.raises(mmcontent.UserError, match="Return a PIL image"):
        mmcontent.make_variants(catalog, tmp_path / "a", engine=Forgetful)
    with pytest.raises(mmcontent.UserError, match="Give a class"):
        mmcontent.make_variants(catalog, tmp_path / "b", engine=ImageOps.invert)
