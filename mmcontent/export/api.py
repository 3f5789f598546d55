"""Export: an ordinary model folder that loads without mmcontent, and is verified before it is published."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from mmcontent.config.fields import PATH
from mmcontent.config.run import Run
from mmcontent.config.schema import keys_marked
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hub import quiet
from mmcontent.encoders.lineage import BASE_FOLDER, Lineage, read_lineage
from mmcontent.encoders.loading import load_encoder, required_folders
from mmcontent.encoders.model import Model
from mmcontent.encoders.names import checkpoint_file, hub_id
from mmcontent.encoders.styles import StyleHeads, read_heads
from mmcontent.export import hub
from mmcontent.export.base import EXPORTERS, Exporter, ExportOptions
from mmcontent.export.card import write_card
from mmcontent.export.conversion.weights import NoEquivalent
from mmcontent.export.folder import Listing, drafted, guarded, scratch_folder
from mmcontent.export.scores import read_scores
from mmcontent.export.verification import Reference
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError, optional
from mmcontent.utils.logging import info, warn

TOWERS = ("image", "text")
LOADED = "the loaded model"


@dataclass(frozen=True)
class Exported:
    """What is exported. `name` is None for a model that was passed as an object."""

    name: str | None
    lineage: Lineage

    @property
    def run(self) -> Run | None:
        run = Run(Path(self.name).expanduser()) if self.name else None
        return run if run and run.exists() else None

    def inputs(self) -> Iterator[str | Path]:
        """The models and files that this model or an ancestor was made from, which no export may replace."""
        runs = [Run(Path(trained.name)) for trained in self.lineage.runs]
        models = [self.name, self.lineage.base]
        for run in filter(Run.exists, runs):
            settings = run.recipe().flat()
            models += [str(run.folder), settings["model"]]
            yield from [run.folder / BASE_FOLDER, *run.checkpoints()]
            for value in filter(None, map(settings.get, keys_marked(PATH))):
                yield from value if isinstance(value, list) else [value]
        for model in filter(None, models):
            yield checkpoint_file(model) or model
            for folder in required_folders(model):
                yield from [folder, *folder.glob("*.safetensors")]  # which may be links into the output


def export_model(
    run: str | Path | Model,
    out: str | Path,
    *,
    format: str | type[Exporter] | None = None,
    tower: str | None = None,
    half: bool = False,
    results: str | Path | None = None,
    push: str | None = None,
    public: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a model as an ordinary folder with a model card, verify it with its own library, and return the folder.

    Args:
        run: A finished run, which comes with its interpolation applied; any other model's name; or a loaded model.
        out: A new or empty folder, or an earlier export.
        format: "transformers", "open_clip", "onnx", "peft", or your own `Exporter` as a class, a registered name or
            "package.module:Class". By default, the library that the model came from.
        tower: "image" or "text", to write that tower alone.
        half: Whether to store the weights in half precision.
        results: The folder of a suite's report, for the model card.
        push: A repository on the hub, as "OWNER/NAME", to upload the export to.
        public: Whether everyone may see that repository.
        dry_run: Whether to write the export for that repository, but send nothing.
        overwrite: Whether to replace files that are yours or that you changed. What the model needs is never replaced.
    """
    if tower not in (None, *TOWERS):
        raise UserError(f"There is no tower '{tower}'. Use image or text.")
    if push:
        hub.require_repo_id(push)
    elif public or dry_run:
        raise UserError("--public and --dry-run belong to a push. Add --push OWNER/NAME.")
    exporter_class = _exporter_class(format) if format else None
    folder = Path(out).expanduser()
    report = Path(results).expanduser() if results else None
    source = Exported(None, run.lineage) if isinstance(run, Model) else Exported(str(run), read_lineage(run))
    inputs = [*source.inputs(), report, run.encoder.origin if isinstance(run, Model) else None]
    if push and push.lower() in {(hub_id(name) or "").lower() for name in inputs if isinstance(name, str)}:
        raise UserError(f"Pushing to {push} would overwrite a model that is read from. Choose another repository.")
    with distributed.alone(), guarded(folder, source.name, inputs, overwrite):
        encoder = run.encoder.merged_copy() if isinstance(run, Model) else load_encoder(run)
        options = _options(encoder, source, folder, tower, half, push)
        _write((exporter_class or EXPORTERS.get(_default_format(encoder)))(options), encoder, source, folder, report)
    if push and not dry_run:
        info(f"Pushed: {hub.push(folder, push, public, overwrite)}")
    return folder


def export_run(run: Run, encoder: Encoder) -> Path:
    """What `export=true` does: write `encoder`, the run's model on the CPU, to `export/` in the run.

    Call it on one process. It merges the encoder's adapters.
    """
    folder = run.folder / "export"
    source = Exported(str(run.folder), read_lineage(run.folder))
    with distributed.alone(), ExitStack() as stack:
        try:
            stack.enter_context(guarded(folder, source.name, source.inputs(), overwrite=False))
        except UserError as refusal:
            if Listing.read(folder).weights == encoder.fingerprint():
                warn(f"{folder} has changes of yours, and is left as it is. It was made from these same weights.")
                return folder
            command = shlex.join(["mmcontent", "export", str(run.folder), "--out", str(folder), "--overwrite"])
            raise UserError(f"{refusal} The run itself is finished, and this exports it: {command}") from None
        exporter = EXPORTERS.get(_default_format(encoder))(_options(encoder, source, folder))
        _write(exporter, encoder, source, folder)
    return folder


def _exporter_class(format: str | type[Exporter]) -> type[Exporter]:
    if isinstance(format, str):
        return EXPORTERS.get(str(format))
    if not (isinstance(format, type) and issubclass(format, Exporter)):
        raise UserError(f"{format!r} is no export format. Give a name, or a class that derives from Exporter.")
    return format


def _default_format(encoder: Encoder) -> str:
    return encoder.library if encoder.library in EXPORTERS.names() else "native"


def _options(
    encoder: Encoder, source: Exported, out: Path, tower: str | None = None, half: bool = False, repo: str | None = None
) -> ExportOptions:
    name = source.name or LOADED
    available = TOWERS if encoder.has_text else TOWERS[:1]
    if tower and tower not in available:
        raise UserError(f"{name} has no text tower. Leave out --tower.")
    towers = (str(tower),) if tower else available
    return ExportOptions(name, towers, is_one_of_two=towers != available, half=half, repo=repo, out=out)


def _require_supported(exporter: Exporter, encoder: Encoder) -> None:
    options = exporter.options
    name = exporter.library or type(exporter).__name__
    if encoder.image.adapter:
        raise UserError(f"No stock model has a place for the CLAP adapter of {options.source}. Use the run as it is.")
    if options.is_one_of_two and not exporter.supports_one_tower:
        raise UserError(f"{name} has no form for one tower. Leave out --tower, or use the format transformers or onnx.")
    if options.half and not exporter.supports_half:
        raise UserError(f"{name} has no form in half precision. Leave out --half.")
    exporter.check(encoder)


def _take_style_heads(exporter: Exporter, encoder: Encoder, source: Exported) -> StyleHeads | None:
    """Take any style heads off the encoder, and return them if they go beside this export."""
    heads = encoder.style_heads or (read_heads(source.name, encoder.revision) if source.name else None)
    encoder.set_style_heads(None)
    encoder.image.space = encoder.text.space = 0
    if heads and (exporter.options.is_one_of_two or not exporter.supports_style_heads):
        warn("Style heads are left out. They go only with a whole model for transformers or open_clip.")
        return None
    return heads


def _write(exporter: Exporter, encoder: Encoder, source: Exported, folder: Path, report: Path | None = None) -> None:
    _require_supported(exporter, encoder)
    heads = _take_style_heads(exporter, encoder, source)
    reference = Reference(encoder, exporter.options.half)
    fingerprints = [encoder.fingerprint()]
    if exporter.merges_adapters and encoder.has_adapters():
        encoder.merge_adapters()
        fingerprints.append(encoder.fingerprint())
    scores = read_scores(source.run, report, fingerprints)

    with (
        drafted(folder) as draft,
        scratch_folder(folder) as scratch,
        quiet(),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
    ):
        if exporter.converts_to not in (None, encoder.library):
            encoder = _convert(encoder, str(exporter.converts_to), exporter.options.source, scratch)
        exporter.write(encoder, draft)
        checks = reference.verify(exporter.read(draft, reference.images, reference.texts))
        if heads:
            heads.save(draft)
        verified = _describe_checks(exporter, checks)
        source.lineage.write(draft)
        write_card(draft, exporter, encoder, source.lineage, source.run, scores, verified)
        Listing.of_folder(draft, weights=fingerprints[0]).write(draft)
    if verified:
        info(verified)
    else:
        warn(f"The export was not verified, since {type(exporter).__name__} does not read it back.")


def _convert(encoder: Encoder, library: str, name: str, scratch: Path) -> Encoder:
    """The same CLIP ViT or SigLIP in the other library, with its preprocessing and tokenizer."""
    try:
        if encoder.library not in ("transformers", "open_clip"):
            raise NoEquivalent("an encoder family of its own")
        converted = optional(f"mmcontent.export.conversion.to_{library}", "openclip").convert(encoder, scratch)
    except NoEquivalent as part:
        raise UserError(
            f"{name} has {part}, which {library} cannot express. Export it for {encoder.library}."
        ) from None
    converted.lineage = encoder.lineage
    return converted


def _describe_checks(exporter: Exporter, checks: list[str]) -> str | None:
    if not checks:
        return None
    listed = f"{', '.join(checks[:-1])} and {checks[-1]}" if len(checks) > 1 else checks[0]
    return f"Verified: loaded with {exporter.library or type(exporter).__name__}, the export reproduces {listed}."
