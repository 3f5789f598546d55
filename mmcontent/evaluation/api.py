"""Scoring models from Python. The `eval` commands call these functions."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmcontent.config.migrate import FORMAT
from mmcontent.config.run import Run
from mmcontent.config.sections.objective import CONTENT
from mmcontent.encoders.lineage import Lineage, read_lineage
from mmcontent.encoders.loading import load_base, trained_weights
from mmcontent.encoders.model import Model, load
from mmcontent.evaluation.boxes import BoxTask
from mmcontent.evaluation.comparison import Comparison
from mmcontent.evaluation.identity import COSINE, IdentityTask
from mmcontent.evaluation.inputs import Data, name_of, short_name
from mmcontent.evaluation.metrics import Metrics, compare_metrics
from mmcontent.evaluation.report.files import REPORT_FILES, write_report
from mmcontent.evaluation.suites import load_suite
from mmcontent.evaluation.sweep import COARSE, Point, sweep_alphas
from mmcontent.evaluation.testsets import TestSet
from mmcontent.evaluation.zeroshot import ZeroShotTask
from mmcontent.records.spec import input_paths
from mmcontent.search.scoring import TEMPLATE, require_scoring
from mmcontent.utils import distributed
from mmcontent.utils.devices import best_device
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn
from mmcontent.utils.outputs import output_folder

AnyModel = str | Path | Model
Models = AnyModel | Iterable[AnyModel] | Mapping[str, AnyModel]


def evaluate_zeroshot(
    data: Data,
    model: Models,
    *,
    template: str | Sequence[str] = (),
    folders: str | None = None,
    precision: str | None = None,
) -> dict[str, Any]:
    """Classify each image by the name of its class, as in CLIP (Radford et al., 2021).

    Args:
        data: Images with classes: a manifest, a folder, shards, a hub id, a DataFrame or a `datasets.Dataset`.
        model: A loaded model or the name of one; or a list of them, or a mapping from what to call each.
        template: A prompt with `{}` for the class, or several to average into one classifier. By default, those
            that came with the data, or else "a photo of a {}."
        folders: What the levels of an image folder mean, such as `domain/class`.
        precision: That of a named model, as in `load`.

    Returns:
        For one model: `metrics`, with `acc1`, `acc5` and `mean_per_class_recall` as fractions and the count `n`;
        their 95% `intervals`; the same metrics for each of the `domains`; and the `prompts`. For a list or a mapping:
        the `models`, such `results` for each, and `figures` with their paired differences from the first.
    """
    named = _name_models(model)
    read = ZeroShotTask.read(data, [template] if isinstance(template, str) else template, folders)
    test = _unseen(TestSet.of(name_of(data), read), named)
    assert test.zeroshot is not None
    scores = [test.zeroshot.score(_load(one, precision)) for _, one in named]
    results = [test.zeroshot.result(one) | {"notes": list(test.notes)} for one in scores]
    return results[0] if isinstance(model, AnyModel) else _side_by_side(named, results, [one.metrics for one in scores])


def evaluate_identity(
    queries: Data,
    model: Models,
    *,
    gallery: Data | None = None,
    template: str = TEMPLATE,
    folders: str | None = None,
    scoring: str = COSINE,
    precision: str | None = None,
) -> dict[str, Any]:
    """Search a gallery's pictures and captions with each query, for the query's own instance.

    Args:
        queries: Photos with `instance` ids, in any form that `evaluate_zeroshot` takes.
        model: One model or several, as in `evaluate_zeroshot`.
        gallery: What they search. By default, the other queries.
        template: Wraps each of the gallery's captions. With `{instance}` in place of `{}`, it wraps the ids.
        folders: What the levels of an image folder mean, such as `class/instance`.
        scoring: "cosine" compares the embeddings of pictures alone. "full" is how `identify` scores.
        precision: That of a named model, as in `load`.

    Returns:
        For one model: `metrics`, with `recall@1`, `recall@5`, `map`, `text_acc1` and whatever else the data allows as
        fractions, and the count `n`; their 95% `intervals`; and the `prompts`. For several, as in `evaluate_zeroshot`.
    """
    require_scoring(scoring)
    named = _name_models(model)
    test = _unseen(TestSet.of(name_of(queries), IdentityTask.read(queries, gallery, template, folders)), named)
    assert test.identity is not None
    scores = [test.identity.score(_load(one, precision), scoring) for _, one in named]
    results = [test.identity.result(one) | {"notes": list(test.notes)} for one in scores]
    return results[0] if isinstance(model, AnyModel) else _side_by_side(named, results, [one.metrics for one in scores])


def evaluate_boxes(
    truth: Data,
    found: str | Path | Iterable[str | Path] | Mapping[str, Data] | None = None,
    *,
    model: Models | None = None,
    gallery: Data | None = None,
    detector: str | None = None,
) -> dict[str, Any]:
    """Score found boxes against true ones. Give either `found`, or a `model` and a `gallery` to find them with.

    Args:
        truth: The scenes, with a row for each object's box and a row with no box for a scene that has none; or a box
            file such as COCO's.
        found: The CSV that `identify --find` wrote, or a box file with scores; or a list of them, or a mapping from
            what to call each.
        model: One model or several, as in `evaluate_zeroshot`.
        gallery: The objects that the models look for, as in `identify`.
        detector: What proposes the boxes, as in `identify`.

    Returns:
        For one file or model: `metrics`, with `ap50`, `precision`, `recall` and `box_recall` as fractions and the
        number `n` of true boxes; and their 95% `intervals`. For several, as in `evaluate_zeroshot`.
    """
    if found is not None and model is None and gallery is None and detector is None:
        named = _name_models(found)
        task = BoxTask.read(truth)
        metrics = [task.score(task.read_found(one)) for _, one in named]
    elif found is None and model is not None and gallery is not None:
        named = _name_models(model)
        task = BoxTask.read(truth).unseen_by(_lineages(named))
        metrics = [task.score(task.find(_load(one), gallery, detector)) for _, one in named]
    else:
        raise UserError("Give either --found, with boxes that were found already, or --model and --gallery.")
    results = [task.result(one) for one in metrics]
    return results[0] if isinstance(found or model, AnyModel) else _side_by_side(named, results, metrics)


def evaluate_suite(
    suite: Data,
    models: Models,
    out: str | Path,
    *,
    data: str | Path | None = None,
    sets: Mapping[str, Data] | None = None,
    gallery: Data | None = None,
    sweep: bool = False,
    space: str = CONTENT,
    scoring: str = COSINE,
    precision: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score models on a suite, with paired bootstrap intervals, and write a report.

    Args:
        suite: The name of a shipped suite, a YAML file, or any data, which is scored on every task that it allows.
        models: Names of models or loaded ones, or a mapping from what to call each. Changes are from the first.
        out: The folder for `report.html`, `report.json`, `report.md` and `predictions.csv`.
        data: The folder that holds the suite's sets.
        sets: The data of single sets, by their names.
        gallery: What the queries search, where `suite` is data.
        sweep: Also score each run among the models at other degrees of interpolation.
        space: Score the models' heads for this style property, in place of their own embeddings.
        scoring: How identity is scored, as in `evaluate_identity`.
        precision: That of the named models, as in `load`.
        overwrite: Replace files in `out` that this function did not write, or that were changed since.

    Returns:
        What `report.json` holds.
    """
    require_scoring(scoring)
    named = [(short_name(name), model) for name, model in _name_models(models)]
    paths = [(name, Path(model).expanduser()) for name, model in named if not isinstance(model, Model)]
    runs = [(name, Run(path)) for name, path in paths if Run(path).exists()]
    folder = Path(out).expanduser()
    if sweep and not runs:
        raise UserError("There is no run to sweep. Name one with --model.")
    if sweep and space != CONTENT:
        raise UserError("Style heads are not interpolated, so there is nothing to sweep. Drop --sweep or --space.")
    if Run(folder).exists():
        raise UserError(f"{out} is a run, whose own report would be lost. Choose another folder.")
    chosen, missing = load_suite(suite, Path(data) if data else None, sets or {}, gallery)
    for message in missing:
        warn(message)
    inputs = [*(path for _, path in paths), *input_paths(suite), *chosen.input_paths()]
    with output_folder(folder, "eval suite", inputs=inputs, overwrite=overwrite, writes=REPORT_FILES):
        tests = [_unseen(TestSet.read(name, entry), named) for name, entry in chosen.sets.items()]
        title = chosen.title if space == CONTENT else f"{chosen.title}, in the space of {space}"
        comparison = Comparison(title, tests, scoring, chosen.headline, notes=missing)
        for name, model in named:
            info(f"Scoring {name}")
            loaded = _load(model, precision, space)
            if not loaded.has_text:
                comparison.notes.append(f"{name} has no text tower, so it has no scores that need text.")
            comparison.add(name, loaded)
            del loaded  # before the next is loaded
        for name, run in runs if sweep else ():
            points = _sweep(run, tests, scoring, precision or "auto")
            comparison.sweeps.append({"model": name, "alpha": run.alpha(), "points": points})
        distributed.on_main(lambda: write_report(folder, comparison))
    return comparison.report()


def _name_models(models: Models) -> list[tuple[str, Any]]:
    if isinstance(models, Mapping):
        named = list(models.items())
    else:
        listed = enumerate([models] if isinstance(models, AnyModel) else models, 1)
        named = [(f"model {number}" if isinstance(one, Model) else str(one), one) for number, one in listed]
    if not named:
        raise UserError("There is nothing to score. Name at least one model.")
    return named


def _load(model: AnyModel, precision: str | None = None, space: str = CONTENT) -> Model:
    """A named model with its cache on, or a loaded one as it is."""
    if not isinstance(model, Model):
        return load(model, cache=True, precision=precision or "auto", space=space)
    if precision or space != CONTENT:
        raise UserError("A loaded model keeps its precision and space. Give them to mmcontent.load instead.")
    return model


def _lineages(named: Sequence[tuple[str, AnyModel]]) -> list[Lineage]:
    return [model.lineage if isinstance(model, Model) else read_lineage(model) for _, model in named]


def _unseen(test: TestSet, named: Sequence[tuple[str, AnyModel]]) -> TestSet:
    unseen = test.unseen_by(_lineages(named))
    for note in unseen.notes:
        warn(note)
    if (task := unseen.identity) and task.trained and not task.unknowns:
        info(
            f"A model was trained on {len(task.trained)} of the instances of {test.name}, so their photos do not stand "
            "in for unknown objects. To measure rejection, add photos with the instance `unknown`."
        )
    return unseen


def _side_by_side(
    named: Sequence[tuple[str, Any]], results: Sequence[dict[str, Any]], metrics: Sequence[Metrics]
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "task": results[0]["task"],
        "n": results[0]["n"],
        "models": [name for name, _ in named],
        "results": [result | {"model": name} for (name, _), result in zip(named, results, strict=True)],
        "figures": compare_metrics(metrics),
    }


def _sweep(run: Run, tests: Sequence[TestSet], scoring: str, precision: str) -> list[Point]:
    base = Model.of(load_base(run).to(best_device()), True, precision)
    identity = [test.identity for test in tests if test.identity]
    zeroshot = [test.zeroshot for test in tests if test.zeroshot and "zeroshot" in test.tasks]
    return sweep_alphas(partial(base.tuned, trained_weights(run)), [*COARSE, run.alpha()], identity, zeroshot, scoring)
