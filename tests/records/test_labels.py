"""Ids and classes that probably do not mean what they say."""

import pytest

from mmcontent.records.reading import read_training_data
from support.data_files import read, write


def manifest(folder, column, cells):
    rows = [f"{number}.jpg,a mug,{cell}" for number, cell in enumerate(cells)]
    return write(folder, {"m.csv": "\n".join([f"image,caption,{column}", *rows])})


@pytest.mark.parametrize("placeholder", ["n/a", "#N/A", "NaN", "-", "TBD"])
def test_a_placeholder_that_joins_several_images_is_pointed_out(tmp_path, placeholder):
    records, _, warnings = read(manifest(tmp_path, "sku", ["7", placeholder, placeholder]))
    assert [record.instance for record in records] == ["7", placeholder, placeholder]
    assert f"line 3: the id '{placeholder}' makes 2 images one instance" in warnings


@pytest.mark.parametrize(
    ("column", "kind", "one", "other"),
    [
        ("instance", "instances", "a-1", "A-1"),
        ("instance", "instances", "7", "7.0"),
        ("class", "classes", "mug", "mug."),
        ("class", "classes", "1", "\uff11"),
    ],
)
def test_two_spellings_of_one_label_are_pointed_out(tmp_path, column, kind, one, other):
    _, _, warnings = read(manifest(tmp_path, column, [one, "x", other]))
    assert f"different {kind}: '{one}' and '{other}'. Where" in warnings


def test_ordinary_ids_earn_no_warning(tmp_path):
    assert read(manifest(tmp_path, "instance", ["7", "7", "008", "70", "NA", "nancy", "nancy"]))[2] == ""


def test_ids_get_back_the_zeros_that_a_spreadsheet_dropped_from_another_file(tmp_path):
    catalog = manifest(tmp_path / "a", "sku", ["00417", "007", "7", "05", "005"])
    photos = manifest(tmp_path / "b", "sku", ["417", "7", "5"])
    assert [one.instance for one in read_training_data([catalog, photos])][5:] == ["00417", "7", "5"]
    assert "'7' and '007' count as different instances. If a spreadsheet" in read(catalog)[2]
