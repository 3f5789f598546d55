"""The rendered world."""

from mmcontent.records.reading import read_records


def test_the_worlds_test_instances_are_unseen():
    seen, unseen = (read_records(f"world:{split}:8") for split in ("train", "gallery"))
    assert not {record.caption for record in seen} & {record.caption for record in unseen}
    assert len({record.caption for record in unseen}) == len(unseen) == 8
