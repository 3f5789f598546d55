"""Tables in every form in which people save them."""

import csv
import datetime
import io
import json
import random
import unicodedata

import openpyxl
import pytest

from mmcontent import UserError
from mmcontent.config.settings import build_settings
from mmcontent.records.account import Account
from mmcontent.records.manifest import open_table, read_manifest, write_manifest
from mmcontent.records.reading import read_records, read_training_data
from mmcontent.records.record import Record
from mmcontent.records.spec import DataSpec, anchored
from support.data_files import pairs, read, write

CLEAN = 'image,caption,instance,class\na.png,"crème, brûlée",007,NA\nb.png,null,1e3,x\n'
SAVED_AS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "title and blanks": ("Shop list, spring\n\n" + CLEAN + ",,,\n").encode(),
    "semicolons": "sep=;\n Image ;CAPTION;instance;class\na.png;crème, brûlée;007;NA\nb.png;null;1e3;x\n".encode(),
    "open_clip": "filepath\ttitle\tinstance\tclass\na.png\tcrème, brûlée\t007\tNA\nb.png\tnull\t1e3\tx\n".encode(),
    "json lines": (
        '{"image": "a.png", "caption": "crème, brûlée", "instance": "007", "class": "NA"}\n\n'
        '{"image": "b.png", "caption": "null", "instance": 1e3, "class": "x", "mask": null}'
    ).encode(),
    "quoted newline": CLEAN.replace("crème, ", "crème,\r\n").encode(),
    "utf-16 unmarked": CLEAN.replace(",", "\t").replace("e\t b", "e, b").encode("utf-16-le"),
    "hugging face": CLEAN.replace("image,caption", "File Name,text").encode(),
    "json array": json.dumps(list(csv.DictReader(CLEAN.splitlines())), indent=1).encode(),
    "json array on one line": json.dumps(list(csv.DictReader(CLEAN.splitlines()))).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "m.csv").write_bytes(SAVED_AS[form])
    assert read_records(tmp_path / "m.csv") == [
        Record(tmp_path / "a.png", "007", "crème, brûlée", "NA"),
        Record(tmp_path / "b.png", "1e3", "null", "x"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("image,caption\n", "is empty"),
        ("shot,back,caption\na.png,b.png,x\n", "no 'image' column; it has: shot, back, caption.*#image=shot"),
        ("image,caption\na.png,red, ripe\n", "line 2: 3 cells under 2 columns"),
        ('image,caption\na.png,"open\nb.png,x\n', "line 2"),
        ("image,caption\na.png,x\n,y\n", "line 3: no 'image'"),
        ("image,class,Class\na.png,x,y\n", "'class' appears twice"),
        ('{"image": "a.png"}\n{"image": \n', "line 2: not a JSON object"),
        ('{"image": "a.png", "caption": {"x": "y"}}', "'caption' holds several values"),
        ("PK\3\4\0\0", "not a text file"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(UserError, match=message) as error:
        read_records(tmp_path / "m.csv")
    assert "m.csv" in str(error.value)


def test_a_column_that_nearly_matches_is_pointed_out(tmp_path, capsys):
    (tmp_path / "m.csv").write_text("image,instance_no,price\na.png,1,2\n")
    read_records(tmp_path / "m.csv")
    warning = capsys.readouterr().err
    assert "'instance_no' is ignored" in warning and "price" not in warning


def test_paths_are_found_as_windows_and_macos_spell_them(tmp_path):
    (tmp_path / "my photos").mkdir()
    path = tmp_path / "my photos" / unicodedata.normalize("NFD", "café.png")
    path.touch()
    (tmp_path / "m.csv").write_text("image,caption\nmy photos\\café.png,one\n./my photos/café.png,two\n")
    first, second = read_records(tmp_path / "m.csv")
    assert first.image == second.image == path
    assert first.instance == second.instance


def test_written_text_comes_back_unchanged_and_never_starts_a_formula(tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("='+-@\",;aé{", k=rng.randint(1, 5))) for _ in range(300)]
    records = [Record(tmp_path / f"{i}.png", text, text, style={"light": text}) for i, text in enumerate(texts)]
    write_manifest(tmp_path / "m.csv", records)
    assert read_manifest(tmp_path / "m.csv") == records
    cells = [cell for row in csv.reader((tmp_path / "m.csv").read_text().splitlines()) for cell in row]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    rows = [["Spring list"], [], ["Image", "Caption", "Instance"], ["a.png", "NA", 7], [], ["b.png", 1.5, 12.0]]
    book = workbook(tmp_path / "m.xlsx", [*rows, ["c.png", None, datetime.date(2024, 3, 1)]])
    book.worksheets[1]["C4"].number_format = "000"
    book.save(tmp_path / "m.csv")
    assert [(r.caption, r.instance) for r in read_records(tmp_path / "m.csv")] == [
        ("NA", "007"),
        ("1.5", "12"),
        (None, "2024-03-01"),
    ]
    book.active.append(["image"])
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(UserError, match="several sheets"):
        read_records(tmp_path / "m.xlsx")


@pytest.mark.parametrize("seed", range(20))
def test_any_table_reads_the_same_in_any_form(tmp_path, seed):
    rng = random.Random(seed)

    def text():
        return rng.choice(["007", "null", "1e3", "x" + "".join(rng.choices("é€\"';,|\t\n{[\\ a", k=6)) + "x"])

    rows = [{"image": f"{row}.png", "caption": text(), "instance": text()} for row in range(rng.randint(1, 6))]
    names, form, file = (
        rng.sample(list(rows[0]), 3),
        rng.choice(["csv", "csv", "lines", "array", "xlsx"]),
        io.StringIO(),
    )
    table = [
        [rng.choice([str.upper, " {} ".format])(name) for name in names],
        *([row[n] for n in names] for row in rows),
    ]
    table = [["My list"], []] * rng.randint(0, 1) + table + [[]] * rng.randint(0, 2)
    csv.writer(file, delimiter=rng.choice(",;\t"), lineterminator=rng.choice(["\n", "\r\n"])).writerows(table)
    written = {"lines": "\n".join(map(json.dumps, rows)), "array": json.dumps(rows, ensure_ascii=False)}
    path = tmp_path / "m.txt"
    path.write_bytes(written.get(form, file.getvalue()).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    if form == "xlsx":
        workbook(path, table)
    expected = [
        Record(tmp_path / row["image"], *(" ".join(row[key].split()) for key in ("instance", "caption")))
        for row in rows
    ]
    assert read_records(path) == expected


def test_any_column_can_be_mapped(catalog, tmp_path, monkeypatch):
    expected = read_records(catalog)
    catalog.write_text(catalog.read_text().replace("image,caption,instance,class", "Photo File,Name,SKU,caption"))
    monkeypatch.chdir(tmp_path)
    data = "catalog.csv#image=photo file#caption=Name#instance=SKU#class=caption"
    assert read_records(data) == expected
    data = anchored(data)
    monkeypatch.chdir(tmp_path / "pictures")
    assert read_records(data) == expected
    with pytest.raises(UserError, match="nothing under 'Title'"):
        read_records(f"{catalog}#image=Photo File#caption=Title")
    with pytest.raises(UserError, match="'picture' is not a manifest column"):
        read_records(f"{catalog}#picture=Name")


@pytest.mark.parametrize("indent", [None, 2])
def test_coco_captions(tmp_path, indent):
    for folder in ("annotations", "val2017"):
        (tmp_path / folder).mkdir()
    (tmp_path / "val2017/1.jpg").touch()
    images = [{"id": 1, "file_name": "1.jpg"}, {"id": 2, "file_name": "2.jpg"}]
    annotations = [{"image_id": 1, "caption": "A dog.\n"}, {"image_id": 1, "caption": "A pup."}]
    path = tmp_path / "annotations/captions_val2017.json"
    path.write_text(
        json.dumps({"info": {"notes": "x" * 70000}, "images": images, "annotations": annotations}, indent=indent)
    )
    assert pairs(path) == [("1.jpg", "A dog."), ("1.jpg", "A pup."), ("2.jpg", None)]
    assert read_records(path)[0].image == tmp_path / "val2017/1.jpg"


def test_paths_may_count_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "lists").mkdir()
    (tmp_path / "a.png").touch()
    (tmp_path / "lists/m.csv").write_text("filepath\ttitle\na.png\tx\n")
    monkeypatch.chdir(tmp_path)
    assert read_records("lists/m.csv")[0].image == tmp_path / "a.png"


@pytest.mark.parametrize("separator", ["\t", "|"])
@pytest.mark.parametrize("order", [1, -1])
def test_stray_quotes_are_text_where_the_separator_is_seldom_quoted(tmp_path, separator, order):
    rows = [("a.jpg", '"Best in town'), ("b.jpg", "a pear"), ("c.jpg", 'a melon, 12"'), ("d.jpg", '"Granny" apple')]
    lines = [separator.join(row[::order]) for row in [("filepath", "title"), *rows]]
    records, _, warnings = read(write(tmp_path, {"m.tsv": "\n".join(lines)}))
    assert [(record.image.name, record.caption) for record in records] == rows
    assert "line 2: a quote encloses no cell" in warnings


def test_a_quote_that_swallows_rows_of_csv_is_refused_and_a_true_line_break_is_not(tmp_path):
    with pytest.raises(UserError, match=r"line 2: a quote opens here .* line 4"):
        read(write(tmp_path, {"m.csv": 'image,caption\na.jpg,"Best\nb.jpg,a pear\nc.jpg,a melon 12"\n'}))
    assert pairs(write(tmp_path, {"m.csv": 'caption,image\n"red,\nripe",a.jpg\n'})) == [("a.jpg", "red, ripe")]


@pytest.mark.parametrize("cut", ["4.00638E+12", "4,00638E+12", "4E+12", 40063812345678912])
def test_ids_that_a_spreadsheet_has_cut_are_refused(tmp_path, cut):
    workbook(tmp_path / "m.xlsx", [["image", "ean"], ["a.jpg", 4006381333931], ["b.jpg", cut]])
    with pytest.raises(UserError, match=r"row 3: a spreadsheet has cut the id.*'ean'"):
        pairs(tmp_path / "m.xlsx")


def test_usual_names_are_understood_and_the_rest_is_named(tmp_path):
    row = {"File Name": "a.jpg", "prompt": "a mug", "SKU": "7", "label": "cup", "Maker ID": "x", "empty": ""}
    path = write(tmp_path, {"m.jsonl": json.dumps(row)})
    (record,), summary, _ = read(path)
    assert (record.caption, record.instance, record.label, record.extra) == ("a mug", "7", "cup", {"Maker ID": "x"})
    assert "image from 'File Name'; caption from 'prompt'; instance from 'SKU'; class from 'label'" in summary
    assert "Unused: 'Maker ID'. To use one, add for example '#caption=COLUMN'" in summary
    (record,), _, _ = read(f"{path}#instance=-#domain=Maker ID")
    assert (record.instance, record.has_id, record.domain) == ("a.jpg", False, "x")


def test_the_column_keys_of_an_older_recipe_become_options_of_its_data(tmp_path, capsys):
    path = write(tmp_path, {"a.csv": "image,Item #,Kind,Hue\na.jpg,7,caf\xe9,red\n".encode("mac_roman")})
    keys = {"columns.instance": "Item #", "columns.class": "Kind", "columns.content": ["Hue"], "columns.mask": None}
    recipe = build_settings({"data": str(path), "reading.encoding": "mac_roman", **keys})
    assert "#instance=Item ##class=Kind" in capsys.readouterr().err
    (record,) = read_training_data(recipe.data)
    assert (record.instance, record.label, record.content) == ("7", "café", {"hue": "red"})


def test_a_csv_file_may_start_like_json(tmp_path):
    assert pairs(write(tmp_path, {"m.csv": "{draft} list\nimage,caption\na.jpg,x\n"})) == [("a.jpg", "x")]


def test_every_field_and_the_users_columns_survive_writing(tmp_path):
    record = Record(
        tmp_path / "a.jpg",
        "7",
        "a mug",
        box=(1, 2.5, 30, 40),
        group="day 1",
        split="val",
        negative_captions=("a jug, blue", 'it\'s "[odd]" \\ é'),
        negative_images=(tmp_path / "b.jpg", tmp_path / "c, d.jpg"),
        extra={"=price": "=1+1", "source": "flickr"},
    )
    write_manifest(tmp_path / "m.csv", [record])
    (again,) = read_records(tmp_path / "m.csv")
    assert (again, again.extra) == (record, record.extra)
    assert "'=price" in (tmp_path / "m.csv").read_text()


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("neg_caption\tneg_image", "a red apple\tb.jpg"),
        ("negative_1\tnegative_2", "a red apple\tb.jpg"),
        ("neg_caption\tneg_image", "['a red apple']\t[1]"),
    ],
)
def test_hard_negatives(tmp_path, header, cells):
    first, second = read_records(write(tmp_path, {"m.tsv": f"filepath\t{header}\na.jpg\t{cells}\nb.jpg\t\t\n"}))
    assert (first.negative_captions, first.negative_images) == (("a red apple",), (tmp_path / "b.jpg",))
    assert (second.negative_captions, second.negative_images) == ((), ())


def test_a_split_can_be_named(tmp_path):
    path = write(tmp_path, {"m.csv": "image,split,encounter\na.jpg,train,1\nb.jpg,Validation,2\n"})
    assert [(record.split, record.group) for record in read_records(path)] == [("train", "1"), ("Validation", "2")]
    assert [(record.image.name, record.split) for record in read_records(f"{path}@val")] == [("b.jpg", None)]
    with pytest.raises(UserError, match=r"no split 'test'\. Use one of train, Validation"):
        read_records(f"{path}@test")


def test_other_rows_with_no_id_stay_and_unlabelled_photos_are_warned_of(tmp_path, capsys):
    records, _, warnings = read(write(tmp_path, {"m.csv": "image,instance\na.jpg,7\nb.jpg,\nc.jpg,\n"}))
    assert [record.instance for record in records] == ["7", "b.jpg", "c.jpg"]
    assert "becomes a negative" in warnings and "line 3" in warnings
    write(tmp_path, ["photos/x.png"])
    read_training_data([write(tmp_path, {"m.csv": "image,caption\na.jpg,a mug\n"}), tmp_path / "photos"])
    assert "photos have no instance and no caption" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("captions.txt", "image,caption\na.jpg,A dog .\na.jpg,A pup .\nb.jpg,A cat .\n"),
        ("text/Flickr8k.token.txt", "a.jpg#0\tA dog .\na.jpg#1\tA pup .\nb.jpg#0\tA cat .\n"),
        (
            "results.csv",
            "image_name| comment_number| comment\na.jpg| 0| A dog .\na.jpg| 1| A pup .\nb.jpg| 4  A cat .\n",
        ),
        ("ids.csv", "image_id,text\na,A dog .\na,A pup .\nb,A cat .\n"),
        ("by_name.json", json.dumps({"a.jpg": ["A dog .", "A pup ."], "b.jpg": {"caption": "A cat ."}})),
        (
            "dataset_flickr8k.json",
            json.dumps(
                {
                    "images": [
                        {"filename": "a.jpg", "split": "train", "sentences": [{"raw": "A dog ."}, {"raw": "A pup ."}]},
                        {"filename": "b.jpg", "split": "test", "sentences": [{"tokens": ["A", "cat", "."]}]},
                    ]
                }
            ),
        ),
    ],
)
def test_caption_sets_find_their_image_folder(tmp_path, name, content):
    write(tmp_path, ["Images/a.jpg", "Images/b.jpg", "masks/a.jpg", "masks/b.jpg"])
    records = read_records(write(tmp_path, {name: content}))
    assert [(record.image.relative_to(tmp_path).as_posix(), record.caption) for record in records] == [
        ("Images/a.jpg", "A dog ."),
        ("Images/a.jpg", "A pup ."),
        ("Images/b.jpg", "A cat ."),
    ]


def test_an_image_folder_is_never_guessed(tmp_path):
    write(tmp_path, ["train/a.jpg", "test/a.jpg", "b.jpg"])
    assert read_records(write(tmp_path, {"test.csv": "image\na.jpg\n"}))[0].image == tmp_path / "test/a.jpg"
    with pytest.raises(UserError, match="lies in each of"):
        read_records(write(tmp_path, {"m.csv": "image\na.jpg\n"}))
    assert not read_records(write(tmp_path, {"test.csv": "image\na.jpg\nb.jpg\n"}))[0].image.exists()


def test_a_data_name_is_anchored_with_its_options(tmp_path, monkeypatch):
    write(tmp_path, {"m.csv": "", "odd#a=b@c.csv": ""})
    monkeypatch.chdir(tmp_path)
    for name in ("m.csv@val#negative_caption=No. 2#encoding=cp1251", "odd#a=b@c.csv", "s-{0..1}.tar"):
        assert anchored(name) == f"{tmp_path}/{name}"
    for name in ("hf:owner/set:config@test", "world:train:8", "https://user@example.invalid/x.tar?download=true"):
        assert anchored(name) == name


def test_the_nan_of_a_dataframe_is_an_empty_cell_in_json(tmp_path):
    rows = [{"image": name, "caption": float("nan"), "instance": float("nan")} for name in ("a.jpg", "b.jpg")]
    path = write(tmp_path, {"m.json": json.dumps(rows)})
    assert [(record.instance, record.caption) for record in read_records(path)] == [("a.jpg", None), ("b.jpg", None)]


def test_a_list_with_no_header_may_end_its_lines_in_a_separator(tmp_path):
    path = write(tmp_path, {"m.tsv": "a.jpg\ta mug\t\nb.jpg\ta cup\t\n"})
    assert pairs(path) == [("a.jpg", "a mug"), ("b.jpg", "a cup")]


def test_a_nul_is_refused_at_its_line(tmp_path):
    with pytest.raises(UserError, match="line 3 holds a NUL"):
        pairs(write(tmp_path, {"m.csv": "image,caption\na.jpg,a blue mug\nb.jpg,a red cup\0\n"}))


def test_a_list_may_part_its_pictures_from_their_classes_with_a_space(tmp_path):
    records = read_records(write(tmp_path, {"list.txt": "Boot/0.jpg 0\nCoffee Mug/a 1.JPEG  1\n"}))
    assert [(one.image, one.label) for one in records] == [
        (tmp_path / "Boot/0.jpg", "0"),
        (tmp_path / "Coffee Mug/a 1.JPEG", "1"),
    ]
    assert pairs(write(tmp_path, {"list.txt": "a.jpg a mug, blue\n"})) == [("a.jpg", "a mug, blue")]


@pytest.mark.parametrize("form", ["csv", "titled", "json", "xlsx", "memory"])
def test_the_one_column_of_pictures_is_used_whatever_its_name(tmp_path, server, form):
    rows = [
        ["Seite", "Name", "Bilder"],
        [f"{server.url}/1", "Blau", "a.jpg"],
        [f"{server.url}/2", "Rot", "b.jpg"],
    ]
    text = "\n".join(map(";".join, rows))
    dicts = list(csv.DictReader(text.splitlines(), delimiter=";"))
    path = write(tmp_path, {"m": {"json": json.dumps(dicts), "titled": f"Export\n\n{text}"}.get(form, text)})
    if form == "xlsx":
        workbook(path, rows)
    assert pairs(dicts if form == "memory" else path) == [("a.jpg", "Blau"), ("b.jpg", "Rot")]


def test_a_far_cell_of_a_workbook_is_one_more_column(tmp_path):
    book = workbook(tmp_path / "m.xlsx", [["image", "caption"], *([f"{n}.jpg", "a mug"] for n in range(50))])
    book.worksheets[1]["XFD1"] = "note"
    book.save(tmp_path / "m.xlsx")
    table = open_table(tmp_path / "m.xlsx", DataSpec(""), Account(""))
    assert [list(cells) for _, cells in table.rows] == [["image", "caption", "note"]] * 50


def test_deeply_nested_html_is_read(tmp_path):
    row = {"image": "a.jpg", "description": "<div>" * 20_000 + "a &amp; b"}
    assert pairs(write(tmp_path, {"m.jsonl": json.dumps(row)})) == [("a.jpg", "a & b")]
