import random

import pytest

from mmcontent import UserError
from mmcontent.utils.text import decode_text
from support.data_files import pairs, read, write


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("cp1251", "зелёное яблоко и спелый банан"),
        ("shift_jis", "青いりんご、一個"),
        ("gbk", "一个青苹果和成熟的香蕉"),
        ("cp1250", "žlutý banán, čerstvý"),
        ("cp1250", "żółty kubek"),
        ("cp1252", "crêpe pan for pâté"),
        ("cp1253", "μπλε κούπα με λευκές ρίγες"),
        ("cp1252", "piñata"),
    ],
)
def test_older_encodings_are_read_and_named(tmp_path, encoding, caption):
    records, _, warnings = read(write(tmp_path, {"m.tsv": f"image\tcaption\na.jpg\t{caption}\n".encode(encoding)}))
    assert records[-1].caption == caption
    assert "not UTF-8, and was read as" in warnings


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("caption", ["crêpe pan for pâté", "café mug", "piñata"])
def test_one_accent_at_the_end_of_a_long_english_file_is_read(tmp_path, encoding, caption):
    text = "image\tcaption\n" + f"a.jpg\t{'a plain mug ' * 80}\n" * 250 + f"a.jpg\t{caption}\n"
    assert read(write(tmp_path, {"m.tsv": text.encode(encoding)}))[0][-1].caption == caption


def test_the_user_may_name_the_encoding(tmp_path):
    path = write(tmp_path, {"m.csv": "image,caption\na.jpg,crème\n".encode("mac_roman")})
    records, _, warnings = read(f"{path}#encoding=mac_roman")
    assert records[0].caption == "crème" and "UTF-8" not in warnings
    for name, message in [("klingon", "no encoding 'klingon'"), ("hex", "no encoding"), ("ascii", "line 2: not ascii")]:
        with pytest.raises(UserError, match=message):
            pairs(f"{path}#encoding={name}")


def test_two_encodings_in_one_file_are_refused_at_the_line(tmp_path):
    content = "image,caption\na.jpg,crème\nb.jpg,tea\n".encode() + "c.jpg,café\nd.jpg,pâté\n".encode("cp1252")
    with pytest.raises(UserError, match=r"m\.csv, line 4: not utf-8"):
        pairs(write(tmp_path, {"m.csv": content}))


def test_valid_utf_8_is_never_taken_for_a_code_page():
    rng = random.Random(0)
    pieces = [*"abc ,.\t\n+-~<>é½ß青я😀\x1b\x07", "GIF89a", '<meta charset="windows-1252">']
    for _ in range(1000):
        text = "".join(rng.choices(pieces, k=rng.randrange(rng.choice([5, 15, 200]))))
        assert decode_text(text.encode()) == text
