"""The model card: what a model was made from, how it scores, and how to use it. It holds no path of this machine."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCardData

from mmcontent.config.fields import PATH
from mmcontent.config.run import Run
from mmcontent.config.schema import keys_marked
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.lineage import Lineage, TrainedRun, card_licence
from mmcontent.encoders.names import hub_id, public_name
from mmcontent.export.base import Exporter
from mmcontent.export.folder import CARD_FILE
from mmcontent.export.scores import Score, ScoreTable
from mmcontent.utils.pages import markdown_table, markdown_text, render

PIPELINE_TAGS = {
    ("image", "text"): "zero-shot-image-classification",
    ("image",): "image-feature-extraction",
    ("text",): "feature-extraction",
}
LOCAL = "(local)"
PLACE = re.compile(r"^[/~]|^[A-Za-z]:[\\/]|:/")  # an absolute path or an address, with or without a prefix
MAX_SLUG = 64


def write_card(
    folder: Path,
    exporter: Exporter,
    encoder: Encoder,
    lineage: Lineage,
    run: Run | None,
    tables: Sequence[ScoreTable],
    verified: str | None,
) -> None:
    """Write `README.md`, unless the exporter wrote its own. `verified` says what was checked."""
    if (folder / CARD_FILE).exists():
        return
    options = exporter.options
    scores = [score for table in tables for score in table.scores]
    name = (
        options.repo.rpartition("/")[2] if options.repo else "Image-text model" if encoder.has_text else "Image model"
    )
    licence = lineage.licence or card_licence(lineage.base or "")
    metadata = ModelCardData(
        base_model=hub_id(lineage.base or ""),
        license=licence,
        library_name=exporter.library,
        pipeline_tag=PIPELINE_TAGS[options.towers],
        tags=["mmcontent"],
        model_name=name if scores else None,
        eval_results=_eval_results(scores) or None,
    )
    text = render(
        "card.md",
        name=markdown_text(name),
        base=markdown_text(public_name(lineage.base or "") or "a local model"),
        licence=markdown_text(licence or "not stated"),
        options=options,
        usage=exporter.usage(encoder),
        verified=verified,
        results=[_describe_table(table, lineage) for table in tables],
        runs=[_describe_run(trained) for trained in lineage.runs],
        recipe=run and yaml.safe_dump(_public_settings(run), sort_keys=False).replace("`", "'"),
    )
    (folder / CARD_FILE).write_text(f"---\n{metadata.to_yaml()}\n---\n\n{text}\n", "utf-8", errors="replace")


def _describe_table(table: ScoreTable, lineage: Lineage) -> dict[str, str]:
    """The table's parts as Markdown, without the columns that it has nothing for."""
    other = "Base" if table.other_model in (None, lineage.base) else "Another model"
    columns = {
        "Test, in percent": [score.row for score in table.scores],
        other: ["" if score.base_value is None else f"{100 * score.base_value:.1f}" for score in table.scores],
        "This model": [f"{100 * score.value:.1f}" for score in table.scores],
        "Change (95% interval)": [score.change for score in table.scores],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rows = markdown_table(list(columns), zip(*columns.values(), strict=True))
    return {"title": markdown_text(table.title), "rows": rows, "notes": table.notes}


def _eval_results(scores: Sequence[Score]) -> list[EvalResult]:
    """For `model-index`. The hub refuses a data set's type unless it is a slug, and merges sets of one type."""
    slugs: dict[str, str] = {}
    for name in dict.fromkeys(score.dataset for score in scores):
        slug = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:MAX_SLUG].strip("-.") or "data"
        while slug in slugs.values():
            slug += f"-{len(slugs) + 1}"
        slugs[name] = slug
    return [
        EvalResult(
            task_type="zero-shot-image-classification" if score.key.startswith("zeroshot") else "image-retrieval",
            dataset_type=slugs[score.dataset],
            dataset_name=score.dataset,
            metric_type=score.key,
            metric_value=round(100 * score.value, 2),
            metric_name=score.label,
        )
        for score in scores
    ]


def _describe_run(run: TrainedRun) -> str:
    """What one run trained on, as a sentence or two of Markdown."""
    if not run.counts:
        text = "It was trained on data that was streamed, and so not counted."
    else:
        variants = run.counts["variants"]
        text = f"It was trained on {run.counts['images']} images of {run.counts['instances']} instances"
        if variants:
            engines = ", ".join(f"{count} from the {engine} engine" for engine, count in variants.items())
            text += f", and on {sum(variants.values())} variants of them: {engines}"
        text += "."
    if run.generator:
        generator = public_name(run.generator) or "a local generator"
        text += f" The generator was {generator}, whose licence is {card_licence(run.generator) or 'not stated'}."
    return markdown_text(text)


def _public_settings(run: Run) -> dict[str, Any]:
    """The recipe's keys that shaped the model, with every local path and address hidden."""
    recipe = run.recipe().changed("train", interpolate=run.alpha())
    unused = ["output", "log."]
    if "lora" not in (recipe.tune, recipe.tune_text):
        unused.append("lora.")
    if "diffusion" not in recipe.variants.engine:
        unused.append("diffusion.")
    path_keys = keys_marked(PATH)
    return {
        key: _public_value(value, key in path_keys)
        for key, value in recipe.flat().items()
        if value is not None and not key.startswith(tuple(unused))
    }


def _public_value(value: Any, is_path: bool) -> Any:
    if isinstance(value, list):
        return [_public_value(item, is_path) for item in value]
    if isinstance(value, str) and (is_path or PLACE.search(value)):
        return public_name(value) or LOCAL
    return value
