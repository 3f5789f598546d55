"""A model's ancestry: its pretrained base, and the runs that tuned it. Model cards and overlap warnings read it."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load
from pydantic import BaseModel, ConfigDict, ValidationError
from yaml import YAMLError

from mmcontent.config.migrate import FORMAT
from mmcontent.config.run import Run
from mmcontent.encoders.hub import find_file
from mmcontent.encoders.names import absolute_name, local_folder, public_name
from mmcontent.utils.files import write_json
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import warn

LINEAGE_FILE = "mmcontent_lineage.json"  # in an export, and in a run's `base/`
BASE_FOLDER = "base"
LOCAL_GENERATOR = "(local)"


class TrainedRun(BaseModel):
    """One run in a model's ancestry.

    Attributes:
        name: The run's folder, for messages.
        trained_on: Its `trained_on.json`, which a stream does not have. An export keeps only the hashes of the images
            under `images`, and of the instances' ids under `instance_digests`.
        counts: Its numbers of images, instances and so on.
        generator: The diffusion model that painted some of its images, if any did.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    trained_on: dict[str, Any] | None = None
    counts: dict[str, Any] = {}
    generator: str | None = None

    @classmethod
    def of(cls, run: Run) -> "TrainedRun":
        recipe = run.recipe()
        paints = "diffusion" in recipe.variants.engine or any(name.startswith("words:") for name in recipe.data)
        return cls(
            name=str(run.folder.resolve()),
            trained_on=run.trained_on(),
            counts=run.facts().get("counts", {}),
            generator=recipe.diffusion.generator if paints else None,
        )

    def shared_instances(self, instances: Iterable[str]) -> set[str]:
        """Those of the ids that the run was trained on. A streamed run may have seen any of them."""
        if not self.trained_on:
            return set(instances)
        ids = set(self.trained_on.get("instances", ()))
        digests = set(self.trained_on.get("instance_digests", ()))
        return {instance for instance in instances if instance in ids or (digests and digest(instance) in digests)}

    def public(self) -> "TrainedRun":
        """A copy without paths, ids or anything from which a picture could be reconstructed."""
        trained_on = None
        if self.trained_on is not None:
            digests = {*map(digest, self.trained_on.get("instances", ())), *self.trained_on.get("instance_digests", ())}
            trained_on = {"images": self.trained_on.get("images", []), "instance_digests": sorted(digests)}
        generator = self.generator and (public_name(self.generator) or LOCAL_GENERATOR)
        return TrainedRun(name="a run behind the model", trained_on=trained_on, counts=self.counts, generator=generator)


class Lineage(BaseModel):
    """What a model was made from.

    Attributes:
        base: The pretrained model at the root. None if it is unknown, or was a folder on another machine.
        licence: The one on the card of a base that is a folder. The hub knows that of its own models.
        runs: The runs that led from the base to this model, oldest first.
    """

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    base: str | None = None
    licence: str | None = None
    runs: tuple[TrainedRun, ...] = ()

    def with_run(self, run: Run) -> "Lineage":
        """The lineage of what `run` made of this model."""
        return self.model_copy(update={"runs": (*self.runs, TrainedRun.of(run))})

    def trained_images(self) -> set[str]:
        """The digests of the images that the runs were trained on. A streamed run's are not known."""
        return {image for run in self.runs for image in (run.trained_on or {}).get("images", ())}

    def trained_instances(self, instances: Collection[str]) -> set[str]:
        """Those of the ids that any of the runs may have been trained on."""
        return set().union(*(run.shared_instances(instances) for run in self.runs))

    def write(self, folder: Path, public: bool = True) -> None:
        """Write `LINEAGE_FILE` into a model's folder. If `public`, it holds no path and no id of this machine."""
        lineage = self
        if public:
            base = public_name(self.base or "")
            lineage = Lineage(base=base, licence=self.licence, runs=tuple(run.public() for run in self.runs))
        write_json(folder / LINEAGE_FILE, lineage.model_dump(mode="json"))


def read_lineage(model: str | Path, revision: str | None = None) -> Lineage:
    """The lineage of the model with this name, without loading its weights."""
    folder = local_folder(model)
    if folder and Run(folder).exists():
        return base_lineage(Run(folder)).with_run(Run(folder))
    if stored := _read_file(find_file(model, LINEAGE_FILE, revision)):
        return stored
    return Lineage(base=absolute_name(model) or None, licence=card_licence(folder) if folder else None)


def base_lineage(run: Run) -> Lineage:
    """The lineage of the model that the run started from."""
    return _read_file(find_file(run.folder / BASE_FOLDER, LINEAGE_FILE)) or read_lineage(run.recipe().model)


def _read_file(path: Path | None) -> Lineage | None:
    if path is None:
        return None
    try:
        return Lineage.model_validate_json(path.read_bytes())
    except ValidationError:
        warn(f"{path} is damaged, so the model's ancestry and its overlap with test data are not known.")
        return None


def card_licence(model: str | Path) -> str | None:
    """The licence that the card of a folder or of a model on the hub states."""
    card = find_file(model, "README.md")
    try:
        licence = card and (metadata_load(card) or {}).get("license")
    except (OSError, ValueError, YAMLError):
        return None
    return str(licence) if licence else None
