"""Looking at files: what is unreadable, blank or a copy."""

import numpy as np
import pytest
from PIL import Image

from mmcontent import UserError
from mmcontent.records.duplicates import duplicate_groups, find_near_copies, signatures_of
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from support.data_files import png, write


def test_unreadable_images_are_skipped_within_a_budget(catalog):
    records = read_records(catalog)
    records[0].image.write_bytes(b"junk")
    scan = DatasetScan.of(records)
    scan.require_usable(0.05)
    assert scan.records == records[1:]
    records[1].image.write_bytes(b"junk")
    with pytest.raises(UserError, match="2 of 8 images are unreadable"):
        DatasetScan.of(records).require_usable(0.05)


def test_a_recompressed_copy_is_a_twin_and_another_colourway_is_not(tmp_path):
    picture = load_image(read_records("world:train:8")[0].image)
    picture.save(tmp_path / "a.png")
    picture.resize((180, 180)).save(tmp_path / "b.jpg", quality=80)
    Image.merge("RGB", picture.split()[::-1]).save(tmp_path / "c.png")
    records = [Record(tmp_path / name, name) for name in ("a.png", "b.jpg", "c.png")]
    assert DatasetScan.of([*records, Record(tmp_path / "a.png", "d")]).near_duplicates() == [["a.png", "b.jpg", "d"]]


def test_without_decoding_a_missing_file_or_a_folder_among_many_is_skipped(tmp_path):
    records = [Record(tmp_path / f"{index}.jpg", str(index)) for index in range(20)]
    for record in records[2:]:
        record.image.touch()
    records[1].image.mkdir()
    scan = DatasetScan.of(records, decode=False)
    assert ([skip.record for skip in scan.skipped], scan.records) == (records[:2], records[2:])


def small_objects(count, rng):
    thumbnails = np.full((count, 32, 32, 3), 250, np.uint8)
    thumbnails[:, 14:18, 14:18] = rng.integers(5, 250, (count, 4, 4, 3))
    return thumbnails


def jittered(thumbnails, rng):
    return (thumbnails + rng.integers(-3, 4, thumbnails.shape, np.int8)).astype(np.uint8)


@pytest.mark.parametrize("count", [50, 400])
def test_copies_are_grouped_among_small_objects_on_white(count, monkeypatch):
    monkeypatch.setattr("mmcontent.records.duplicates.MAX_EXACT_SEARCH", 300)
    rng = np.random.default_rng(count)
    originals = small_objects(count, rng)
    copied = np.concatenate([np.zeros(200, int), rng.integers(count, size=100)])  # a placeholder, and a few others
    thumbnails = [*originals, *jittered(originals[copied], rng), *originals[:5]]
    assert duplicate_groups(thumbnails).tolist() == [*range(count), *copied, *range(5)]


def test_a_chain_of_near_copies_is_one_group_and_a_step_too_far_is_not():
    shades = [0, 12, 24, 37]
    assert duplicate_groups([np.full((32, 32, 3), shade, np.uint8) for shade in shades]).tolist() == [0, 0, 0, 3]


def test_signatures_find_copies_between_two_sets():
    rng = np.random.default_rng(0)
    stored = small_objects(40, rng)
    queries = [*jittered(stored[[7, 3]], rng), *small_objects(2, rng)]
    assert find_near_copies(signatures_of(queries), signatures_of(list(stored))).tolist() == [7, 3, -1, -1]
    assert find_near_copies(signatures_of(queries), signatures_of([])).tolist() == [-1] * 4


def test_a_fingerprint_covers_negatives_wherever_they_lie_and_not_the_users_columns(tmp_path):
    write(tmp_path, {"a.png": png(0), "b.png": png(1), "moved.png": png(1)})

    def fingerprint(negative, **fields):
        return DatasetScan.of(
            [Record(tmp_path / "a.png", "a", negative_images=(tmp_path / negative,), **fields)]
        ).fingerprint()

    assert fingerprint("b.png") == fingerprint("moved.png", extra={"price": "2"}) != fingerprint("a.png")
