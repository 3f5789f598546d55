"""Brings what earlier versions stored up to today's format as it is loaded. No other file knows of older formats."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

FORMAT = 3
"""The format that this version writes, in recipes, runs, checkpoints, galleries and results alike."""

Kind = Literal["recipe", "run", "checkpoint", "gallery", "report"]
Values = dict[str, Any]

ANY = object()

# Keys that are gone: the value that today's behaviour equals (ANY if the key never shaped the weights), and advice.
REMOVED: dict[str, tuple[object, str]] = {
    "reading.rules": (2, "Data is now read by one set of rules."),
    **dict.fromkeys(
        ("reading.downloads", "reading.retries", "reading.timeout", "reading.max_download_mb"),
        (ANY, "Downloads now have fixed limits."),
    ),
    "variants.storage": (ANY, "Variants are now always stored as files."),
    "variants.exact_search": (False, "An index now serves above 1,024 images."),
    "masks.instance_only": (True, "A mask now always holds the instance alone."),
    "captions.find_instance": (True, "The instance is now always found in the sentence."),
    "objective.bank": (0, "The instance bank showed no gain."),
    "objective.bank_momentum": (ANY, "The instance bank showed no gain."),
    "objective.setting_temperature": (0.015, "It is always 0.015."),
    "style.temperature": (0.1, "It is always 0.1."),
    "style.lr": (0.002, "It is always 0.002."),
    "train.real_share": (0.7, "It is always 0.7."),
    "train.image_lr": (None, "Give the image tower's rate as train.lr, and the text tower's as train.text_lr."),
    "train.save_minutes": (ANY, "A checkpoint is saved every 15 minutes, and every train.save_every steps."),
    "log.every": (ANY, "Every step is logged."),
    "validation.drift": (ANY, "Measure zero-shot accuracy with validation.zeroshot."),
}

REMOVED_DATA_OPTION = re.compile(r"#(rules|downloads|retries|timeout|max_download_mb)=[\d.]+")

# What a recipe of an earlier format means by leaving a key out, where that is not today's default.
DEFAULTS: dict[int, Values] = {
    1: {
        "tune": "head",
        "train.batch_size": 192,
        "train.patch_dropout": 0,
        "train.precision": "fp32",
        "objective.setting": 0,
        "objective.freeze_class_names": False,
        "whitening.strength": 0,
        "variants.enough_views": 17,
        "variants.vocabulary": "store",
        "variants.prompts": 4,
    },
    2: {"train.precision": "fp32"},
}
FORMAT_1_HEAD = {"train.lr": 5e-4, "tune_text": "head"}  # with tune=head


def migrate(kind: Kind, values: Mapping[str, Any], where: object) -> Values:
    """Return `values` in today's format. Values that are already in it come back equal.

    Args:
        kind: What the values are:
            `recipe`, a user's settings under dotted keys, which need not state a format;
            `run`, the contents of `run.json`, with the stored recipe's dotted keys under "recipe";
            `checkpoint`, the metadata of a checkpoint file;
            `gallery`, the metadata of a gallery file, with its columns of text under "columns";
            `report`, the contents of `report.json`.
        values: As read from the file.
        where: The file, for messages.
    """
    found = check_format(values.get("format", FORMAT if kind == "recipe" else None), where)
    if kind not in _STEPS or (found == FORMAT and kind not in ("recipe", "run")):
        return dict(values)
    migrated = _STEPS[kind](dict(values), found)
    return migrated | {"format": FORMAT} if "format" in values else migrated


def check_format(found: object, where: object) -> int:
    """The format that a file states. One that a later version wrote is refused."""
    if str(found) not in map(str, range(1, FORMAT + 1)):
        raise UserError(f"{where} has format {found}, and this version reads up to {FORMAT}. Upgrade mmcontent.")
    return int(str(found))


def _recipe(settings: Values, found: int) -> Values:
    settings = DEFAULTS.get(found, {}) | settings
    if found == 1 and settings["tune"] == "head":
        settings |= {key: value for key, value in FORMAT_1_HEAD.items() if settings.get(key) is None}
    migrated = _with_image_rate(_with_frozen_towers(_with_todays_keys(settings)))
    named = {key: value for key, value in settings.items() if value not in (None, []) or key in migrated}
    if old := [f"{key}={value}" for key, value in named.items() if migrated.get(key, ANY) != value]:
        new = [f"{key}={value}" for key, value in migrated.items() if settings.get(key) != value]
        fix = f"Write {' '.join(new)} in its place." if new else "Delete it."
        warn(f"The recipe's {' '.join(old)} is out of date. {fix}")
    for key in sorted(REMOVED.keys() & migrated.keys()):
        if _shapes_weights(key, value := migrated.pop(key)):
            raise UserError(f"{key}={value} is no longer supported. {REMOVED[key][1]} Delete the key.")
        if value is not None:
            warn(f"{key} no longer has any effect, and can be deleted. {REMOVED[key][1]}")
    return migrated


def _run(facts: Values, _: int) -> Values:
    """`run.json` did not change its format along with the recipe's, so the recipe says how old the run is."""
    stored = facts["recipe"]
    if (found := check_format(stored.get("format", 1), "The run's recipe")) == FORMAT:
        return facts | {"recipe": _without_removed(_with_todays_keys(stored))}
    reasons = ["data is now read, and variants are made, by other rules"] if found == 1 else []
    settings = _with_todays_keys(DEFAULTS[found] | stored)
    if settings["tune"] == "head":
        settings["tune_text"] = settings.get("tune_text") or "head"
    if zero_rates := [key for key in ("train.image_lr", "train.text_lr") if _equals(settings.get(key), 0)]:
        reasons.append(f"a tower that {zero_rates[0]}=0 held still is now frozen, which changes gradient clipping")
        if {settings["tune"], settings.get("tune_text")} <= {"head", "frozen", None}:
            settings = _with_frozen_towers(settings)
        else:  # the stored weights may hold that tower's adapters, which load only into the same modes
            settings |= dict.fromkeys(zero_rates)
    reasons += [f"{key}={settings[key]} is gone" for key in REMOVED if _shapes_weights(key, settings.get(key))]
    settings = _without_removed(_with_image_rate(settings))
    if isinstance(settings.get("data"), list):
        settings["data"] = [REMOVED_DATA_OPTION.sub("", name) for name in settings["data"]]
    if "augment" in facts.get("parts", {}):
        settings["train.augment"] = True
    if facts.get("counts", {}).get("variants") or not _equals(settings["variants.prompts"], 0):
        reasons.append("variants and prompts now come out differently")
    facts.pop("vocabulary", None)  # its fingerprint is now computed in another way
    chosen = ["tune_text" if key == "train.text_lr" else key for key in facts.get("chosen", [])]
    return facts | {
        "recipe": settings | {"format": FORMAT},
        "chosen": [key for key in chosen if key in settings],
        "migrated": True,
        "cannot_resume": f"an earlier version trained it, and {reasons[0]}" if reasons else None,
    }


def _without_removed(settings: Values) -> Values:
    return {key: value for key, value in settings.items() if key not in REMOVED}


def _with_data_options(settings: Values) -> Values:
    """`columns.instance=SKU` and `reading.encoding=cp1251` said what `#instance=SKU` says after the data's name."""
    settings = dict(settings)
    options = ""
    for key in [key for key in settings if re.fullmatch(r"columns\.\w+|reading\.(encoding|sample_key)", key)]:
        name, value = key.partition(".")[2], settings.pop(key)
        for one in filter(None, value if isinstance(value, list) else [value]):
            if name in ("content", "style"):
                options += f"#{name}.{one.lower()}={one}"
            elif one != "first_dot":
                options += f"#{name}={one}"
    if options:
        if not (data := settings.get("data")):
            raise UserError(f"The keys under columns and reading are gone. Add '{options}' to the data's name.")
        names = [f"{one}{options}" for one in (data if isinstance(data, list) else [data])]
        settings["data"] = names if isinstance(data, list) else names[0]
    return settings


def _with_todays_keys(settings: Values) -> Values:
    settings = _with_data_options(settings)
    if settings.get("variants.vocabulary", "") is None:
        settings["variants.vocabulary"] = "store"
    if settings.get("train.batch_size", "") is None:
        del settings["train.batch_size"]
    if towers := settings.pop("lora.towers", None):  # a tower that was not listed trained its head alone
        text_mode = settings.get("tune_text") or settings.get("tune")
        if text_mode == "lora" and "text" not in towers:
            settings["tune_text"] = "head"
        if settings.get("tune") == "lora" and "image" not in towers:
            settings |= {"tune": "head", "tune_text": text_mode}
    return settings


def _with_frozen_towers(settings: Values) -> Values:
    """A learning rate of 0 used to be the way to freeze a tower."""
    settings = dict(settings)
    if _equals(settings.get("train.image_lr"), 0):
        del settings["train.image_lr"]
        text_mode = settings.get("tune_text") or settings.get("tune", "auto")
        settings |= {"tune": "frozen", "tune_text": "head" if text_mode == "auto" else text_mode}
    if _equals(settings.get("train.text_lr"), 0):
        del settings["train.text_lr"]
        settings["tune_text"] = "frozen"
    return settings


def _with_image_rate(settings: Values) -> Values:
    """`train.lr` is now the image tower's rate. The old key stays, to be refused, if the text tower's is not known."""
    if settings.get("train.image_lr") is None:
        return settings
    settings = dict(settings)
    is_head = settings.get("tune", "auto") in ("auto", "head") and _equals(settings.get("objective.text_text", 0), 0)
    if settings.get("tune_text") != "frozen" and (settings.get("tune_text") or not is_head):
        if not (rate := settings.get("train.text_lr") or settings.get("train.lr")):
            return settings
        settings["train.text_lr"] = rate
    settings["train.lr"] = settings.pop("train.image_lr")
    return settings


def _gallery(gallery: Values, found: int) -> Values:
    if found == 1:  # it named the weights alone, and held embeddings alone
        gallery |= {"identity": None, "weights": gallery.pop("model"), "holds": "cosine"}
    if gallery.get("calibration"):
        gallery["calibration"] = {key: value for key, value in gallery["calibration"].items() if key != "pictures"}
    columns = gallery["columns"]
    if "image_url" in columns:  # a downloaded picture was stored as its path in the cache
        pairs = zip(columns["image"], columns["image_url"], strict=True)
        columns["image"] = [url if url and "downloads/" in image else image for image, url in pairs]
    return gallery


def _report(report: Values, _: int) -> Values:
    report.pop("drift", None)
    unmeasured = {"value": None, "low": None, "high": None}
    for dataset in report.get("sets", {}).values():
        for metric in dataset["figures"].values():
            for key in metric.keys() & {"values", "changes"}:
                metric[key] = [entry or unmeasured for entry in metric[key]]
    return {"scoring": "cosine", "headline": {}, "summary": [], "fingerprints": []} | report


def _shapes_weights(key: str, value: object) -> bool:
    """Whether a removed key asks for something that today's code does not do."""
    today = REMOVED[key][0]
    return today is not ANY and value is not None and not _equals(value, today)


def _equals(value: object, wanted: object) -> bool:
    """Settings from a file or the command line are still text here."""
    text = str(value).lower()
    with suppress(ValueError):
        return float({"true": "1", "false": "0"}.get(text, text)) == wanted
    return text == wanted


_STEPS: dict[Kind, Callable[[Values, int], Values]] = {
    "recipe": _recipe,
    "run": _run,
    "gallery": _gallery,
    "report": _report,
}
