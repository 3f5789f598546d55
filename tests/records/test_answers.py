"""Answers files: which rows are a person's labels."""

import pytest

from mmcontent import UserError
from mmcontent.records.answers import photo_key
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records, read_training_data
from support.data_files import read, write


@pytest.mark.parametrize(
    ("instance", "accepted", "reviewed", "expected"),
    [
        ("007", "yes", "", "unreviewed"),
        ("7", "yes", "no", "unreviewed"),
        ("", "no", "", "unreviewed"),
        ("007", "yes", "yes", "007"),
        ("cup", "yes", "", "cup"),
        ("007", "no", "", "007"),
        ("", "no", "TRUE", "unknown"),
        ("Unknown", "yes", "", "unknown"),
        ("", "yes", "", "unsure"),
        ("", "no", "unsure", "unsure"),
        ("cup", "no", "unsure", "cup"),
    ],
)
def test_only_what_a_person_decided_is_a_label(tmp_path, instance, accepted, reviewed, expected):
    text = f"Image,Instance,Guess,Score,Accepted,Reviewed\na.jpg,{instance},007,0.9,{accepted},{reviewed}\n"
    path = write(tmp_path, {"answers.csv": text})
    for _ in range(2):
        (record,) = read_records(path)
        assert (record.review if record.is_pending else record.columns()["instance"]) == expected
        assert record.has_id == (expected in ("007", "cup"))
        write_manifest(path, [record])


def test_training_takes_reviewed_rows_and_knows_which_photos_are_partly_reviewed(tmp_path, capsys):
    answers = (
        "image,box,instance,guess,score,reviewed\n"
        "photos/a.jpg,2 2 9 9,a.jpg,a.jpg,0.9,yes\n"
        "photos/a.jpg,9 9 20 20,a.jpg,a.jpg,0.8,\n"
        "photos/b.jpg,2 2 9 9,,a.jpg,0.2,yes\n"
    )
    write(tmp_path, {"catalog.csv": "image,caption\na.jpg,a mug\n", "answers.csv": answers})
    records = read_training_data([tmp_path / "catalog.csv", tmp_path / "answers.csv"])
    assert [(one.columns()["instance"], one.partly_reviewed) for one in records] == [
        ("a.jpg", False),
        ("a.jpg", True),
        ("unknown", False),
    ]
    said = capsys.readouterr().err
    assert "1 rows that nobody has confirmed are left out" in said and "Unused" not in said


def test_unknown_objects_of_a_manifest_are_not_one_instance(tmp_path):
    records, _, warnings = read(write(tmp_path, {"m.csv": "image,sku\na.jpg,7\nb.jpg,unknown\nc.jpg,UNKNOWN\n"}))
    assert [(one.instance, one.unknown) for one in records] == [("7", False), ("b.jpg", True), ("c.jpg", True)]
    assert not warnings


def test_a_saved_review_gets_its_paths_and_columns_back_from_the_answers(tmp_path, monkeypatch):
    columns = "image,xmin,ymin,xmax,ymax,instance,guess,score,accepted,reviewed"
    answers = (
        f"{columns},customer\n"
        "../private/a.jpg,2,2,9,9,mug,mug,0.9,yes,,Ann\n"
        "../private/a.jpg,3,3,9,9,mug,mug,0.8,yes,,Ann\n"
        "b.jpg,,,,,,,,no,,Bo\n"
    )
    key = photo_key("../private/a.jpg")
    saved = (
        f"{columns.upper()},review_of,photo_key\n"
        f"a.jpg,2,2,9,9,cup,mug,0.9,yes,yes,answers.csv,{key}\n"
        f"a.jpg,20,20,30,30,jug,,,,yes,answers.csv,{key}\n"
    )
    path = write(tmp_path, {"Downloads/saved.csv": saved, "work/answers.csv": answers})
    with pytest.raises(UserError, match=r"Put it beside answers\.csv"):
        read_records(path)
    monkeypatch.chdir(tmp_path / "work")
    assert [(one.image, one.has_id and one.instance, one.box, one.extra["customer"]) for one in read_records(path)] == [
        (tmp_path / "private/a.jpg", "cup", (2, 2, 9, 9), "Ann"),
        (tmp_path / "private/a.jpg", "jug", (20, 20, 30, 30), "Ann"),
        (tmp_path / "work/b.jpg", False, None, "Bo"),
    ]
