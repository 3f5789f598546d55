"""The accuracy table of docs/results.md: default runs over several seeds, exported and then scored.

    python evaluation/reproduce.py DATASETS OUT [--seeds 3] [KEY=VALUE ...]

data/README.md gives the layout of DATASETS. Keys apply to every run, to compare a setting with the defaults.
"""

import argparse
from pathlib import Path
from statistics import fmean

import mmcontent
from mmcontent.config.settings import parse_settings
from mmcontent.utils.files import write_json


def on_eth80(model: mmcontent.Model, data: Path) -> float:
    return mmcontent.evaluate_identity(data / "eth80/test.csv", model)["metrics"]["map"]


def on_everything(model: mmcontent.Model, data: Path) -> dict[str, float]:
    store = mmcontent.evaluate_identity(data / "grocery/store_test.csv", model, gallery=data / "grocery/catalog.csv")
    return {
        "store photo to picture": store["metrics"]["recall@1"],
        "store photo to caption": store["metrics"]["text_acc1"],
        **{name: mmcontent.evaluate_zeroshot(data / name, model)["metrics"]["acc1"] for name in ("pacs", "shape16")},
        "eth80": on_eth80(model, data),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_intermixed_args()
    data, settings = given.data, parse_settings(given.settings)

    def trained(name: str, seed: int, **keys: object) -> mmcontent.Model:
        run = given.out / f"{name}-{seed}"
        mmcontent.train(settings, output=run, seed=seed, export=True, **keys)
        return mmcontent.load(run / "export")

    base = on_everything(mmcontent.load(settings.get("model", "google/siglip-base-patch16-224")), data)
    base["eth80, trained on eth80"] = base["eth80"]
    catalog = data / "grocery/catalog.csv"
    validation = {"queries": data / "grocery/store_val.csv", "gallery": catalog}
    seeds = []
    for seed in range(given.seeds):
        figures = on_everything(trained("grocery", seed, data=catalog, validation=validation), data)
        objects = trained("eth80", seed, data=data / "eth80/train.csv", variants={"per_image": 2})
        seeds.append(figures | {"eth80, trained on eth80": on_eth80(objects, data)})

    write_json(given.out / "accuracy.json", {"settings": settings, "base": base, "seeds": seeds})
    for name, before in base.items():
        after = [100 * figures[name] for figures in seeds]
        print(f"{name:26} {100 * before:5.1f} -> {fmean(after):5.1f}  ({', '.join(f'{one:.1f}' for one in after)})")


if __name__ == "__main__":
    main()
