"""The `check` command."""

import gc
import json
from typing import Annotated

import typer
from typer import Option

from mmcontent.cli.options import Data, Folders, JsonFile
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json

app = typer.Typer()


@app.command()
def check(
    data: Data,
    dump: Annotated[bool, Option("--dump", help="Print each record as read, one JSON line each.")] = False,
    json_file: JsonFile = None,
    folders: Folders = None,
    validation: Annotated[str | None, Option(help="Validation data, to see what the two share.")] = None,
    model: Annotated[str | None, Option(help="Measure captions with this model's tokenizer.")] = None,
    decode: Annotated[bool, Option(help="Decode every image, or only look for its file.")] = True,
) -> None:
    """Read a data set and say what it holds, what is wrong with it, and what a run on it will need."""
    from mmcontent.cli.tables.check import print_check
    from mmcontent.records.check import check as report_on
    from mmcontent.records.reading import read_records
    from mmcontent.records.scan import DatasetScan

    gc.set_threshold(10**7)  # records hold no cycles, and collections would walk millions of them again and again
    records = read_records(data, folders)
    if dump:
        for record in records:
            print(json.dumps(record.columns(), default=str))
    scan = DatasetScan.of(records, decode)
    is_truncated = None
    if model:
        from mmcontent.encoders.loading import load_encoder

        is_truncated = load_encoder(model).is_truncated
    report = report_on(scan, validation, model, is_truncated)
    print_check(report, to_stderr=dump)
    if json_file:
        write_json(json_file, report)
    if not scan.records:
        raise UserError(f"No image of {data} can be read. Paths count from the manifest's folder: correct them.")
