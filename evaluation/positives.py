"""The rivals and the ablations of docs/studies.md, as four runs of `mmcontent study compare`.

    python evaluation/positives.py DATASETS OUT [--on grocery eth80] [--only rivals ablations]

data/README.md gives the layout of DATASETS. Running it again resumes.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.utils.files import asset

RIVALS = ("instance", "flyp", "laclip", "simclr", "align_uniform", "supcon", "clap")
TUNING = ("train.interpolate=auto", "--tune", "train.lr=1e-4,5e-4,2e-3")
HELD_OUT = 2  # of each class's training objects


def grocery(data: Path, out: Path) -> list[str]:
    catalog = data / "grocery/catalog.csv"
    return [f"data={catalog}", f"validation.queries={data}/grocery/store_val.csv", f"validation.gallery={catalog}"]


def eth80(data: Path, out: Path) -> list[str]:
    records = read_records(data / "eth80/train.csv")
    held = {
        instance
        for label in {record.label for record in records}
        for instance in sorted({record.instance for record in records if record.label == label})[-HELD_OUT:]
    }
    write_manifest(out / "eth80-fit.csv", [record for record in records if record.instance not in held])
    write_manifest(out / "eth80-val.csv", [record for record in records if record.instance in held])
    return [f"data={out}/eth80-fit.csv", f"validation.queries={out}/eth80-val.csv", "variants.per_image=2"]


def main() -> None:
    sets = {"grocery": grocery, "eth80": eth80}
    rivals = [asset(f"recipes/rivals/{name}.yaml") for name in RIVALS]
    studies = {"rivals": [*rivals, *TUNING], "ablations": [rivals[0], *sorted(asset("recipes/ablations").iterdir())]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--on", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    given = parser.parse_args()
    for name in given.on:
        keys = sets[name](given.data, given.out)
        for study in given.only:
            places = ["--suite", name, "--data", given.data, "--out", given.out / f"{name}-{study}"]
            command = [sys.executable, "-m", "mmcontent", "study", "compare", *studies[study], *keys, *places]
            if code := subprocess.call(command):
                sys.exit(code)


if __name__ == "__main__":
    main()
