"""Whatever is done to a file, each of its rows is read as itself, or a message says where to look."""

import csv
import io
import json
import random
import re
from xml.sax.saxutils import escape

import openpyxl
import pandas as pd
import pytest

from mmcontent import UserError
from mmcontent.records.reading import read_with_account
from mmcontent.records.spec import DataSpec
from support.data_files import write
from support.helpers import write_tar

PIECES = ['"', '"', '""', ",", "\t", ";", "|", "\n", " ", "'", "\\", "é", "[", "{", "#", "word", "12", "&"]


def careless(separator):
    """Joins cells and quotes none, as a script does."""

    def writer(folder, rows, rng):
        names = rng.sample(list(rows[0]), 3)
        lines = [separator.join(row[name] for name in names) for row in [dict(zip(names, names, strict=True)), *rows]]
        return write(folder, {"m.txt": "\n".join(lines)})

    return writer


def careful(folder, rows, rng):
    file = io.StringIO()
    writer = csv.DictWriter(file, rng.sample(list(rows[0]), 3), delimiter=rng.choice(",\t;|"))
    writer.writeheader()
    writer.writerows(rows)
    return write(folder, {"m.csv": file.getvalue()})


def json_lines(folder, rows, rng):
    return write(folder, {"m.jsonl": "\n".join(map(json.dumps, rows))})


def json_with_a_lost_brace(folder, rows, rng):
    return write(folder, {"m.json": json.dumps(rows).replace('"}, {"', '", "', rng.randint(0, 1))})


def workbook(folder, rows, rng):
    book = openpyxl.Workbook()
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(cells)
    book.save(folder / "m.xlsx")
    return folder / "m.xlsx"


def parquet(folder, rows, rng):
    pd.DataFrame(rows).to_parquet(folder / "m.parquet")
    return folder / "m.parquet"


def frame(folder, rows, rng):
    return pd.DataFrame(rows)


def shopify(folder, rows, rng):
    return careful(
        folder, [{"Handle": r["instance"], "Title": r["caption"], "Image Src": r["image"]} for r in rows], rng
    )


def feed(folder, rows, rng):
    item = "<item><id>{instance}</id><title>{caption}</title><image_link>{image}</image_link></item>"
    items = [item.format_map(row | {"caption": escape(row["caption"])}) for row in rows]
    return write(folder, {"m.xml": f"<rss>{''.join(items)}</rss>"})


def archive(folder, rows, rng):
    members = [(row["image"], b"pixels") for row in rows]
    members += [(row["image"].replace("jpg", "json"), json.dumps(row)) for row in rows]
    return write_tar(folder / "m.tar", dict(rng.sample(members, len(members))))


def side_table(folder, rows, rng):
    write(folder, {f"images/{row['image']}": "" for row in rows})
    careful(folder, rows, rng).rename(folder / "captions.csv")
    return folder


WRITERS = {
    **{f"unquoted {separator!r}": (careless(separator), 60) for separator in ",\t;|"},
    **{one.__name__: (one, 25) for one in (careful, json_lines, json_with_a_lost_brace, shopify, feed)},
    **{one.__name__: (one, 5) for one in (workbook, parquet, frame, archive, side_table)},
}


def letters(text):
    return "".join(re.findall(r"\w+", text or ""))


@pytest.mark.parametrize("form", WRITERS)
def test_no_reader_drops_or_merges_a_row_without_a_message(tmp_path, form):
    writer, cases = WRITERS[form]
    rng = random.Random(form)
    exact = 0
    for case in range(cases):
        rows = []
        for number in range(rng.randint(1, 5)):
            before, after = ("".join(rng.choices(PIECES, k=rng.choice([0, 0, 1, 2]))) for _ in range(2))
            rows.append(
                {"image": f"{number}.jpg", "caption": f"{before}thing{number}{after}", "instance": f"id{number}"}
            )
        (folder := tmp_path / str(case)).mkdir()
        try:
            records, account = read_with_account(DataSpec.of(writer(folder, rows, rng)))
        except UserError as error:
            assert form.startswith("unquoted") and re.search(r"m\.txt, line \d", str(error)), rows
            continue
        expected = [(row["instance"], letters(row["caption"])) for row in rows]
        if sorted((record.instance, letters(record.caption)) for record in records) == expected:
            exact += 1
        else:
            assert form.startswith(("unquoted", "json_with")), rows
            assert re.search(r"line \d|given twice", " ".join(account.all_warnings())), rows
    assert exact >= cases / 4
