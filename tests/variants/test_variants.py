import tarfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from mmcontent import UserError
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.api import make_variants as make_them
from mmcontent.variants.captions.prompts import Prompt, augment, content_words
from mmcontent.variants.edits import load_vocabulary
from mmcontent.variants.masks.cutouts import load_source
from mmcontent.variants.planning import VariantMaker
from support.drawings import draw
from support.helpers import noise_image, recipe

ALL = load_vocabulary().properties


def plain(data="unused", output="unused", **variants):
    """A recipe that needs no model."""
    settings = {"data": data, "output": output, "gate.enabled": False, "masks.auto": False, "cache": False}
    return recipe(settings | {f"variants.{key}": value for key, value in variants.items()})


def make_variants(recipe):
    return make_them(recipe.data, recipe.output, recipe=recipe.flat())


def vary(records, folder, **settings):
    return VariantMaker(DatasetScan.of(records), plain(size=64, **settings)).for_training(folder)


@pytest.mark.parametrize(
    ("caption", "style", "subject"),
    [
        ("a beach towel", {}, "a beach towel"),
        ("a beach towel", {"background": "beach"}, "a beach towel"),
        ("a beach towel on the beach.", {"background": "beach"}, "a beach towel"),
        ("a dog on a beach", {}, "a dog on a beach"),
        ("A sketch of a dog in dim light", {"light": "in dim light", "medium": "sketch"}, "a dog"),
        ("a sketch pad", {"medium": "sketch"}, "a sketch pad"),
    ],
)
def test_caption_words_are_content_unless_marked(caption, style, subject):
    assert Prompt.of(Record("a.png", "a", caption, style=style)).subject == subject


def test_content_columns_join_the_prompt():
    shirt = Record("a.png", "a", "a red shirt", "shirt", content={"colour": "red", "size": "XL"})
    assert str(Prompt.of(shirt)) == "a red shirt, XL"
    assert str(Prompt.of(replace(shirt, caption=None))) == "red XL shirt"


def test_content_words_ignore_only_what_does_not_matter():
    assert content_words("An  Apple.") == content_words("apple")
    different = ["milk 1.5%", "milk 15%", "C++ book", "C book", "red cup, blue lid", "blue cup, red lid", "vitamin a"]
    assert len({content_words(text) for text in [*different, "vitamin"]}) == 8


def test_augmentation_adds_swaps_drops_and_reorders_but_keeps_the_subject():
    start = Prompt("a beach towel", {"light": "in dim light", "background": "on grass"})
    prompts = [augment(start, ALL, np.random.default_rng(seed)) for seed in range(200)]
    assert all("beach towel" in str(prompt) for prompt in prompts)
    assert any("pose" in prompt.style for prompt in prompts)
    assert any(prompt.style.get("light") not in (None, "in dim light") for prompt in prompts)
    assert any("light" not in prompt.style for prompt in prompts)
    assert any("on grass, in dim light" in str(prompt) for prompt in prompts)
    for prompt in prompts:  # as it would come back from a manifest
        again = Prompt.of(Record("a.png", "a", str(prompt), style=prompt.style))
        assert content_words(again.subject) == "beach towel"


@pytest.mark.parametrize("given", ["white backdrop", "green backdrop", "alpha", "mask", "inverted mask"])
def test_cutting_out(tmp_path, given):
    truth = np.asarray(Image.open(draw(tmp_path / "truth.png", 255, backdrop=0, mode="L"))) > 0
    record = Record(tmp_path / "a.png", "a")
    if given == "alpha":
        draw(record.image, "white", backdrop=(255, 255, 255, 0), mode="RGBA")
    elif "mask" in given:
        noise_image(0, (100, 100)).save(record.image)
        Image.fromarray(truth ^ ("inverted" in given)).resize((200, 200)).save(tmp_path / "mask.png")
        record = replace(record, mask=tmp_path / "mask.png")
    else:
        draw(record.image, "red", backdrop=given.split()[0])
    found = load_source(record, 100).mask > 0.5
    assert (found & truth).sum() / (found | truth).sum() > 0.93


def test_white_print_inside_an_object_is_not_cut_away(tmp_path):
    image = Image.open(draw(tmp_path / "a.png", "navy"))
    ImageDraw.Draw(image).rectangle((45, 45, 55, 55), "white")
    image.save(tmp_path / "a.png")
    assert load_source(Record(tmp_path / "a.png", "a"), 100).mask[50, 50] == pytest.approx(1)


def test_each_variant_has_the_caption_of_its_edit(tmp_path):
    style = {"background": "on a rack", "viewpoint": "from the side"}
    towel = Record(draw(tmp_path / "a.png", "teal"), "towel", "a beach towel on a rack", style=style)
    for variant in vary([towel], tmp_path / "out", per_image=30):
        assert "beach towel" in variant.caption and "rack" not in variant.caption
        assert all(words in variant.caption for words in variant.style.values())
        assert variant.style["viewpoint"] == "from the side"
        assert (variant.instance, variant.source, variant.engine) == ("towel", towel.image, "compose")


@pytest.mark.parametrize("size", [(90, 140), (3, 200), (1, 1)])
def test_an_image_that_cannot_be_cut_out_gets_whole_image_edits(tmp_path, size):
    noise_image(0, size).save(tmp_path / "a.png")
    variants = vary([Record(tmp_path / "a.png", "a")], tmp_path / "out", per_image=24)
    assert len({variant.image.read_bytes() for variant in variants}) > 12
    assert {name for variant in variants for name in variant.style} == {"medium", "pose", "light", "occlusion"}
    assert all(variant.caption is None for variant in variants)


def test_variants_are_seeded_and_resume(catalog, tmp_path):
    def make(out, **settings):
        make_variants(plain(catalog, tmp_path / out, size=48, **settings))
        return [record.image for record in read_records(tmp_path / out / "manifest.csv")]

    first = make("a", per_image=2)
    pixels, kept = [path.read_bytes() for path in first], first[0].stat().st_mtime_ns
    first[1].unlink()
    assert set(first) < set(make("a", per_image=3))
    assert [path.read_bytes() for path in first] == pixels and first[0].stat().st_mtime_ns == kept
    assert [path.read_bytes() for path in make("b", per_image=2)] == pixels
    assert not {path.read_bytes() for path in make("c", per_image=2, seed=1)} & set(pixels)
    Image.open(read_records(catalog)[0].image).rotate(90).save(read_records(catalog)[0].image)
    assert first[0] not in make("a", per_image=2)
    assert Image.open(tmp_path / "a/contact_sheet.png").height > 8 * 160


def test_the_default_tops_instances_up(catalog, tmp_path):
    records = read_records(catalog)
    records = [replace(record, instance="many") for record in records[:6]] + records[6:7]
    assert [variant.instance for variant in vary(records, tmp_path / "out", enough_views=5)] == [
        records[6].instance
    ] * 4


def test_variants_never_overwrite_a_users_manifest(catalog):
    mine = catalog.rename(catalog.with_name("manifest.csv"))
    with pytest.raises(UserError, match="would overwrite"):
        make_variants(plain(mine, mine.parent))


def test_a_fraction_is_varied_and_shards_hold_one_sample_for_each_instance(catalog, tmp_path):
    def make(out, fraction):
        make_variants(plain(catalog, tmp_path / out, size=48, per_image=2, fraction=fraction, shards=True))
        return read_records(tmp_path / out)

    few, more = make("few", 0.25), make("more", 0.5)
    assert (len(few), len(more)) == (4, 8) and {one.instance for one in few} < {one.instance for one in more}
    with tarfile.open(tmp_path / "more/shards/shard-000000.tar") as archive:
        assert len({name.partition(".")[0] for name in archive.getnames()}) == 8

    def contents(records):
        return {
            (r.image.read_bytes(), r.instance, r.caption, r.label, r.engine, *sorted(r.style.items())) for r in records
        }

    assert contents(read_records(tmp_path / "more/shards")) == contents(read_records(catalog) + more)
