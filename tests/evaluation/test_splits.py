import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import mmcontent
from mmcontent import UserError
from mmcontent.config.sections.validation import ValidationSettings as Settings
from mmcontent.evaluation.splits import split_records
from mmcontent.evaluation.validation import Validation
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from support.helpers import words


@pytest.fixture(scope="module")
def photos():
    """Four each of twelve instances."""
    return read_records("world:queries:12")


def images(records):
    return {one.image for one in records}


def test_nothing_is_withheld_unasked(photos):
    split = split_records(photos, Settings())
    assert split.train == photos and not split.queries and split.can_hold_out
    assert not split_records(photos[::4], Settings()).can_hold_out
    assert not split_records([replace(one, group=one.instance) for one in photos], Settings()).can_hold_out


@pytest.mark.parametrize(("share", "each"), [(0.01, 1), (0.25, 1), (0.5, 2), (0.99, 3)])
def test_a_share_of_each_instances_photos_searches_the_rest(photos, share, each):
    split = split_records(photos, Settings(holdout=share))
    assert list(Counter(one.instance for one in split.queries).values()) == [each] * 12
    assert split.train == split.gallery == [one for one in photos if one not in split.queries]


@pytest.mark.parametrize(("share", "count"), [(0.01, 2), (0.25, 3), (0.5, 6), (0.99, 10)])
def test_a_share_of_instances_search_each_other(photos, share, count):
    split = split_records(photos, Settings(holdout=share, holdout_by="instance"))
    unseen = {one.instance for one in split.queries}
    assert len(unseen) == count and split.gallery is None
    assert split.train == [one for one in photos if one.instance not in unseen]


def test_the_choice_follows_the_pictures_and_not_their_order_or_place(photos, tmp_path):
    moved = [replace(one, image=shutil.copy(one.image, tmp_path / one.image.name)) for one in reversed(photos)]
    first, second = (split_records(one, Settings(holdout=0.25)).queries for one in (photos, moved))
    assert {one.image.name for one in first} == {one.image.name for one in second}


@pytest.mark.parametrize("by", ["photo", "instance"])
@pytest.mark.parametrize("seed", range(4))
def test_groups_copies_captions_and_variants_stay_with_their_photo(photos, tmp_path, by, seed):
    rng = np.random.default_rng(seed)
    shared = {photos[at].image: f"video {at % 3}" for at in rng.choice(48, 6, replace=False)}  # across instances
    records = [replace(one, group=shared.get(one.image) or f"{one.instance} {rng.integers(4)}") for one in photos]
    copies = {}
    for one in records[seed::3]:
        copies[tmp_path / f"{one.image.stem}.jpg"] = one
        Image.open(one.image).resize((180, 180)).save(tmp_path / f"{one.image.stem}.jpg", quality=90, subsampling=0)
    records += [replace(one, image=copy, group=None) for copy, one in copies.items()]
    records += [replace(one, caption="another caption") for one in records[:9]]
    variants = [Record(tmp_path / f"variant-{one.image.name}", one.instance, source=one.image) for one in photos]
    split = split_records(records + variants, Settings(holdout=0.3, holdout_by=by))
    held = images(split.queries)
    assert 8 <= len(held) <= 40 and not held & images(split.train)
    assert not {one.group for one in split.queries} & {one.group for one in split.train} - {None}
    assert all((copy in held) == (one.image in held) for copy, one in copies.items())
    assert split.train == [one for one in records + variants if one.original not in held]
    trained = {one.instance for one in split.train}
    assert all((one.instance in trained) == (by == "photo") for one in split.queries)


@pytest.mark.parametrize("by", ["photo", "instance"])
def test_a_catalogue_has_nothing_to_hold_out(photos, by):
    with pytest.raises(UserError, match=r"nothing to hold out.*validation\.queries"):
        split_records(photos[::4], Settings(holdout=0.5, holdout_by=by))


def with_splits(photos, *names):
    return [replace(one, split=names[at % len(names)]) for at, one in enumerate(photos)]


def test_a_split_column_is_obeyed(photos):
    records = with_splits(photos, "Train", None, "valid", "test")
    split = split_records(records, Settings())
    assert images(split.train) == images(split.gallery) == images(records[0::4] + records[1::4])
    assert split.queries == records[2::4]
    unseen = split_records(with_splits(photos, *["train"] * 8, *["val"] * 4), Settings())
    assert len(unseen.queries) == 16 and unseen.gallery is None


def test_a_test_split_is_scored_but_never_chosen_on(photos):
    records = with_splits(photos, "train", "train", "test")
    validation = Validation.read(Settings(), split_records(records, Settings()))
    assert validation.identity.queries == records[2::3]
    with pytest.raises(UserError, match="must not choose on the test split"):
        validation.require_real_queries()
    split = split_records(records, Settings(holdout=0.3))
    assert not images(split.train + split.queries) & images(records[2::3])


def test_a_split_with_no_matches_stays_out_of_training_and_variants_stand_in(photos, capsys):
    split = split_records(with_splits(photos[::4], "train", "val"), Settings())
    assert len(split.train) == 6 and Validation.read(Settings(), split).needs_variants
    assert "is not scored" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "group", "holdout", "message"),
    [
        (["train", "fold 2"], None, 0, "'fold 2' is no split"),
        (["val", "test"], None, 0, "No row has the split 'train'"),
        (["train", "val"], "video", 0, "the group 'video' is in the split 'val'"),
        (["train", "val"], None, 0.2, "already names validation rows"),
    ],
)
def test_splits_that_cannot_be_obeyed_are_refused(photos, names, group, holdout, message):
    with pytest.raises(UserError, match=message):
        split_records([replace(one, group=group) for one in with_splits(photos, *names)], Settings(holdout=holdout))


@pytest.mark.slow
def test_a_run_suggests_the_holdout_and_then_scores_on_photos_that_it_never_saw(cli, plain_settings, photos, tmp_path):
    write_manifest(tmp_path / "photos.csv", photos[:16])
    settings = plain_settings | {"data": tmp_path / "photos.csv", "train.steps": 2}
    closing = cli("train", *words(settings), f"output={tmp_path}/all").out
    assert "validation.holdout=0.2" in closing and "synthetic" in closing
    assert "Zero-shot skill went unmeasured" in closing and "On synthetic pictures" in closing

    results = mmcontent.train(settings, output=tmp_path / "run", validation={"holdout": 0.25})
    assert not results["synthetic"]
    assert (results["after"]["identity"]["n"], results["after"]["identity"]["gallery"]) == (4, 12)
    assert not [note for note in results["notes"] if "holdout" in note or "trained on" in note]
    assert "12 of the 16 images" in cli("eval", "identity", tmp_path / "photos.csv", "--model", tmp_path / "run").err
    assert "validation.holdout was 0.25" in cli("train", f"output={tmp_path}/run", "validation.holdout=0.5").err
