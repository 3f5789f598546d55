"""The model card: what a model was made from, how it scores, and how to use it. It holds no path of this machine."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from mmcontent.config.documents import check_format
from mmcontent.config.fields import PATH
from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe, keys_marked
from mmcontent.config.sections.variants import Diffusion
from mmcontent.export.formats import Options
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic
from mmcontent.utils.pages import markdown_table, markdown_text, render

KNOWN_LICENCES = {"google/siglip-base-patch16-224": "apache-2.0", Diffusion().generator: "creativeml-openrail-m"}
PUBLIC = re.compile(r"(?:open_clip:(?:hf-hub:)?|hf:|world:|tiny:)?\w[\w.:@-]*(?:/\w[\w.:@-]*)?")
LOCAL = "(local)"

Score = tuple[str, str, str, float, float | None]  # the set, the figure's key and label, its value, and the base's


def public_name(name: str) -> str | None:
    """The name, unless it is a path or an address, which may give away a user, a host or a signature."""
    is_plain = (
        PUBLIC.fullmatch(name) and not Path(name).exists() and not re.search(r"\.(tar|csv|parquet|jsonl?)$", name)
    )
    return name if is_plain and "local-dir" not in name else None


def hub_id(name: str) -> str | None:
    bare = name.removeprefix("open_clip:hf-hub:")
    return bare if public_name(name) and re.fullmatch(r"[\w.-]+/[\w.-]+", bare) else None


def read_scores(run: Run, results: Path | None, fingerprints: Sequence[str]) -> list[Score]:
    """From the run's own report on real validation data, and from a suite's report if it is of these weights."""
    scores, base = [], run.facts().get("model") if run.exists() else None
    if (run.folder / "report.json").is_file() and run.exists():
        scores += [
            one for one in _scores(run.folder, fingerprints, base, is_own=True) or () if one[0] != "held-out variants"
        ]
    if results:
        if (found := _scores(results, fingerprints, base, is_own=False)) is None:
            raise UserError(f"{results} holds no results of these very weights. Run the suite on this model again.")
        scores += found
    return scores


def write_card(
    folder: Path, source: str, library: str, options: Options, scores: Sequence[Score], **usage: Any
) -> None:
    run = Run(Path(source).expanduser())
    recipe = run.recipe() if run.exists() else None
    base, name = recipe.model if recipe else source, (options.repo or "").rpartition("/")[2] or "Image-text model"
    counts, licence = run.facts().get("counts", {}) if recipe else {}, _licence(base)
    uses_generator = recipe and (
        "diffusion" in recipe.variants.engine or any(n.startswith("words:") for n in recipe.data)
    )
    generator = recipe.diffusion.generator if recipe and uses_generator else None
    data = ModelCardData(
        base_model=hub_id(base),
        license=licence,
        library_name=options.format,
        pipeline_tag=None if options.tower else "zero-shot-image-classification",
        tags=["mmcontent"],
        model_name=name if scores else None,
        eval_results=list(map(_eval_result, scores)) or None,
    )
    rows = [
        [test, label, "" if old is None else f"{100 * old:.1f}", f"{100 * new:.1f}"]
        for test, _, label, new, old in scores
    ]
    text = render(
        "card.md",
        name=markdown_text(name),
        base=markdown_text(public_name(base) or "a local model"),
        licence=markdown_text(licence or "not stated"),
        recipe=recipe and yaml.safe_dump(dict(_shown(recipe, run.alpha())), sort_keys=False).replace("`", "'"),
        counts=counts,
        generator=generator and markdown_text(public_name(generator) or "a local generator"),
        generator_licence=generator and markdown_text(_licence(generator) or "not stated"),
        results=rows and markdown_table(["Data", "%", "Base", "This model"], rows),
        place=json.dumps(options.repo or "path/to/this/folder"),
        base_place=json.dumps(hub_id(base) or "path/to/base/model"),
        scheme="hf-hub" if options.repo else "local-dir",
        options=options,
        library=library,
        **usage,
    )
    with atomic(folder / "README.md") as draft:
        draft.write_text(f"---\n{data.to_yaml()}\n---\n\n{text}\n", "utf-8")


def _eval_result(score: Score) -> EvalResult:
    test, key, label, value, _ = score
    task = "zero-shot-image-classification" if key.startswith("zeroshot") else "image-retrieval"
    return EvalResult(task, test, test, key, round(100 * value, 2), metric_name=label)


def _scores(folder: Path, fingerprints: Sequence[str], base: str | None, is_own: bool) -> list[Score] | None:
    try:
        report = json.loads((folder / "report.json").read_bytes())
        check_format(report["format"], 1, folder / "report.json")
        columns = {fingerprint: column for column, fingerprint in enumerate(report["fingerprints"])}
    except (OSError, ValueError, KeyError, TypeError):
        if is_own:
            return None
        raise UserError(f"{folder} has no readable report.json. Name the --out folder of `eval suite`.") from None
    if (ours := next((columns[one] for one in fingerprints if one in columns), None)) is None:
        return None
    theirs = 0 if is_own else columns.get(base)
    return [
        (
            name + " (overlaps the training data)" * test["overlaps"][ours],
            key,
            figure["label"],
            figure["values"][ours]["value"],
            None if theirs is None else figure["values"][theirs]["value"],
        )
        for name, test in report["sets"].items()
        for key, figure in test["figures"].items()
        if figure["is_share"] and not key.startswith(("prompts", "probe"))
    ]


def _shown(recipe: Recipe, alpha: float) -> Iterator[tuple[str, Any]]:
    unused = ["output", "log.", "lora." if recipe.tune != "lora" else "-"]
    unused += ["diffusion."] * ("diffusion" not in recipe.variants.engine)
    for key, value in recipe.changed("train", interpolate=alpha).flat().items():
        if value is not None and not key.startswith(tuple(unused)):
            if key == "data":
                yield key, [public_name(name) or LOCAL for name in value]
            else:
                yield key, public_name(value) or LOCAL if key in keys_marked(PATH) else value


def _licence(name: str) -> str | None:
    if name in KNOWN_LICENCES:
        return KNOWN_LICENCES[name]
    local = Path(name.removeprefix("open_clip:local-dir:")) / "README.md"
    try:
        card = ModelCard.load(local) if local.is_file() else ModelCard.load(repo) if (repo := hub_id(name)) else None
        return str(card.data.license) if card and card.data.license else None
    except Exception:  # offline, gated or malformed: the card then says that it does not know
        return None
