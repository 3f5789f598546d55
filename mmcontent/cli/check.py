"""The `check` command."""

import json
from typing import Annotated

import typer
from typer import Option

from mmcontent.cli.options import Data, Folders, JsonFile, Overwrite
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.outputs import output_file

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
    overwrite: Overwrite = False,
) -> None:
    """Read a data set and say what it holds, what is wrong with it, and what a run on it will need."""
    from mmcontent.cli.tables.check import print_account, print_check
    from mmcontent.estimate import estimate_default_run
    from mmcontent.records.check import check as report_on
    from mmcontent.records.reading import read_for_training
    from mmcontent.records.record import split_role
    from mmcontent.records.scan import DatasetScan
    from mmcontent.records.spec import DataSpec, input_paths

    spec = DataSpec.of(data, folders)
    inputs = input_paths(data, validation)
    with output_file(json_file, "check", inputs=inputs, overwrite=overwrite):
        records, account = read_for_training(spec)
        print_account(account, to_stderr=dump)
        if dump:
            for record in records:
                marks = {"address": record.address, "unknown": record.unknown}
                print(json.dumps(record.columns() | {name: mark for name, mark in marks.items() if mark}, default=str))
        scan = DatasetScan.of(records, decode)
        is_truncated = None
        if model:
            from mmcontent.encoders.loading import load_encoder

            is_truncated = load_encoder(model).is_truncated
        report = report_on(scan, account, validation, model, is_truncated)
        report["estimate"] = estimate_default_run([one for one in scan.records if split_role(one.split) == "train"])
        print_check(report, to_stderr=dump)
        if json_file:
            write_json(json_file, report)
    if not scan.records:
        first = scan.skipped[0]
        fix = "Paths count from the manifest's folder: correct them" if first.is_missing else "Replace them"
        raise UserError(f"No image of {data} can be read: {first.reason}. {fix}.")
