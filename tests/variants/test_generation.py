import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

import mmcontent
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.generation import generate_variants
from mmcontent.variants.planning import default_views, resolve_views, variant_counts
from support.drawings import SHIRT, draw, scene
from support.helpers import noise_image
from support.variants import NO_MODELS, settings, vary


def make(data, out, named=None, **keywords):
    return mmcontent.make_variants(data, out, recipe=NO_MODELS | (named or {}), **keywords)


def test_each_variant_has_the_caption_of_its_edit(tmp_path):
    style = {"background": "on a rack", "viewpoint": "from the side"}
    towel = Record(draw(tmp_path / "a.png", "teal"), "towel", "a beach towel on a rack", style=style)
    for variant in vary([towel], tmp_path / "out", per_image=30, vocabulary="store").variants:
        assert "beach towel" in variant.caption and "rack" not in variant.caption
        assert all(words in variant.caption for words in variant.style.values())
        assert variant.style["viewpoint"] == "from the side"
        assert (variant.instance, variant.source, variant.engine) == ("towel", towel.image, "compose")


@pytest.mark.parametrize("size", [(90, 140), (3, 200), (1, 1)])
def test_an_image_that_cannot_be_cut_out_gets_whole_image_edits(tmp_path, size):
    noise_image(0, size).save(tmp_path / "a.png")
    variants = vary([Record(tmp_path / "a.png", "a")], tmp_path / "out", per_image=24, vocabulary="store").variants
    assert len({variant.image.read_bytes() for variant in variants}) > 12
    assert {name for variant in variants for name in variant.style} == {"medium", "pose", "light", "occlusion"}
    assert all(variant.caption is None for variant in variants)


def test_a_variant_of_a_sentence_loses_the_old_setting_only_with_its_pixels(tmp_path):
    caption = "a lamp standing next to rex"
    image = scene(tmp_path / "a.png", {"red": (20, 20, 120, 120)})
    records = [Record(image, "rex", caption), Record(shutil.copy(image, tmp_path / "b.png"), "rex", caption)]
    records[0] = replace(records[0], box=(20, 20, 120, 120))
    for variant in vary(records, tmp_path / "out", per_image=4, vocabulary="store").variants:
        assert "rex" in variant.caption and variant.box is None
        assert ("lamp" in variant.caption) == (variant.source != image)


def test_objects_that_differ_only_by_a_turn_are_never_turned(tmp_path):
    arrow = [(10, 42), (55, 42), (55, 15), (92, 50), (55, 85), (55, 58), (10, 58)]
    outlines = {"right": arrow, "down": [(y, x) for x, y in arrow], "shirt": SHIRT}
    records = [Record(draw(tmp_path / f"{name}.png", "navy", outline), name) for name, outline in outlines.items()]
    made = vary(records, tmp_path / "out", per_image=0, vocabulary="general")
    turnable = [name for name in outlines if any(one.effect == "tilted" for one in made.allowed(name)["pose"])]
    assert turnable == ["shirt"] and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_variants_are_seeded_and_resume(catalog, tmp_path):
    def files(out, **keywords):
        return [record.image for record in read_records(make(catalog, tmp_path / out, **keywords).data)]

    first = files("a", per_image=2)
    contents = [path.read_bytes() for path in first]
    written = first[0].stat().st_mtime_ns
    first[1].unlink()
    assert set(first) < set(files("a", per_image=3))
    assert [path.read_bytes() for path in first] == contents and first[0].stat().st_mtime_ns == written
    assert not {path.read_bytes() for path in files("c", per_image=1, seed=1)} & set(contents)
    source = read_records(catalog)[0].image
    Image.open(source).rotate(90).save(source)
    assert first[0] not in files("a", per_image=2)
    assert Image.open(tmp_path / "a/contact_sheet.png").height > 8 * 160


@pytest.mark.parametrize(("option", "keys"), [("#instance=sku", {}), ("", {"columns.instance": "sku"})])
def test_a_named_column_reaches_the_variants(tmp_path, option, keys):
    draw(tmp_path / "a.png", "red")
    (tmp_path / "m.csv").write_text("image,instance,sku\na.png,wrong,007\n")
    made = make(f"{tmp_path}/m.csv{option}", tmp_path / "out", keys, per_image=1)
    assert [one.instance for one in made.variants] == ["007"]


def test_the_default_tops_instances_up(catalog):
    records = read_records(catalog)
    records = [replace(record, instance="many") for record in records[:6]] + records[6:7]
    assert variant_counts(records, settings(enough_views=5).variants) == {6: 4}


def test_the_default_falls_as_the_catalogue_grows_and_a_stored_one_stays():
    views = [default_views(count) for count in (2, 500, 2000, 20_000, 50_000, 10**6)]
    assert views == sorted(views, reverse=True) and views[0] == views[1] > views[2] and views[-1] == 3
    records = [Record(Path(f"{index}.png"), str(index)) for index in range(2000)]
    assert resolve_views(records, settings().variants).enough_views == views[2]
    assert set(variant_counts(records, settings().variants).values()) == {views[2] - 1}
    assert resolve_views(records, settings(enough_views=17).variants).enough_views == 17


def test_held_out_variants_have_other_seeds_and_show_no_other_instance(tmp_path):
    """The other object's colour changes the training variants of the first, and never its held-out ones."""
    (tmp_path / "v.yaml").write_text("properties: {clutter: [{effect: surrounded}]}")
    pencil = [(40, 5), (60, 5), (60, 95), (40, 95)]
    chosen = settings(per_image=4, vocabulary=str(tmp_path / "v.yaml"))

    def paint(colour):
        records = [Record(draw(tmp_path / "a.png", "red"), "a"), Record(draw(tmp_path / "b.png", colour, pencil), "b")]
        made = generate_variants(DatasetScan.of(records), chosen, tmp_path / "train", held_out_folder=tmp_path / "held")
        assert not {one.seed for one in made.variants} & {one.seed for one in made.held_out}
        return [[one.image.read_bytes() for one in some[:4]] for some in (made.variants, made.held_out)]

    (trained, held_out), (trained_again, held_out_again) = paint("lime"), paint("blue")
    assert trained != trained_again and held_out == held_out_again and len(set(held_out)) == 4


def test_a_fraction_is_varied_and_shards_hold_one_sample_for_each_instance(catalog, tmp_path):
    def varied(out, fraction):
        make(catalog, tmp_path / out, {"variants.fraction": fraction, "variants.shards": True}, per_image=2)
        return read_records(tmp_path / out)

    few = varied("few", 0.25)
    more = varied("more", 0.5)
    assert (len(few), len(more)) == (4, 8) and {one.instance for one in few} < {one.instance for one in more}
    with tarfile.open(tmp_path / "more/shards/shard-000000.tar") as archive:
        assert len({name.partition(".")[0] for name in archive.getnames()}) == 8

    def contents(records):
        return {
            (r.image.read_bytes(), r.instance, r.caption, r.label, r.engine, *sorted(r.style.items())) for r in records
        }

    assert contents(read_records(tmp_path / "more/shards")) == contents(read_records(catalog) + more)
