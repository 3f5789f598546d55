"""What the `datasets` library reads: Parquet shards, saved data sets and the hub's."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmcontent.records.formats.archives import Measures, measure
from mmcontent.records.samples import MalformedSample, Sample
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError, first_line


class ArrowSet:
    """A streaming data set. Images stay as bytes, for our own decoder."""

    def __init__(
        self,
        form: str,
        spec: DataSpec,
        stream: Any,
        measures: Measures,
        folder: Path | None = None,
        split: str | None = None,
    ) -> None:
        import datasets

        features = stream.features or {}
        self.names = {key: kind.names for key, kind in features.items() if isinstance(kind, datasets.ClassLabel)}
        self.stream = stream.decode(False) if features else stream
        self.form = form
        self.split = split
        self.spec = spec
        self.folder = folder
        self.count = stream.num_shards
        self.size, self.fingerprint, self.cache_key = measures

    @classmethod
    def of_parquet(cls, spec: DataSpec, files: list[str]) -> "ArrowSet":
        escaped = [file if "://" in file else glob.escape(file) for file in files]
        stream = _call(spec, "load_dataset", "parquet", data_files=escaped, split="train", streaming=True)
        folder = None if "://" in files[0] else Path(files[0]).parent.resolve()
        return cls("Parquet shards", spec, stream, measure(files, spec), folder)

    @classmethod
    def of_saved(cls, spec: DataSpec) -> "ArrowSet":
        saved = _call(spec, "load_from_disk", str(spec.path))
        form = "a saved data set"
        split = None
        if isinstance(saved, dict):
            split = spec.split or "train"
            if split not in saved:
                raise UserError(
                    f"{spec.path} has the splits {', '.join(saved)}. Name one, as in {spec.path}@{next(iter(saved))}."
                )
            form = f"the split '{split}' of {form} that has {', '.join(saved)}"
            saved = saved[split]
        files = [file["filename"] for file in saved.cache_files]
        stream = saved.to_iterable_dataset(max(1, min(len(files), len(saved))))
        return cls(form, spec, stream, measure(files, spec), split=split)

    @classmethod
    def of_hub(cls, spec: DataSpec, name: str, config: str | None) -> "ArrowSet":
        split = spec.split or "train"
        builder = _call(spec, "load_dataset_builder", name, config)
        stream = _call(spec, "load_dataset", name, config, split=split, streaming=True)
        measures = measure([str(file) for file in builder.config.data_files.get(split, ())], spec)
        if measures.size is None and builder.info.splits and split in builder.info.splits:
            measures = measures._replace(size=builder.info.splits[split].num_bytes or None)
        return cls(f"the split '{split}' of a hub data set", spec, stream, measures, split=split)

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        try:
            for index, row in enumerate(self.stream.shard(self.count, shard)):
                if index >= skip:
                    for key, names in self.names.items():
                        row[key] = names[row[key]] if row[key] is not None and row[key] >= 0 else None
                    yield Sample(f"{self.fingerprint[:6]}/shard {shard}/row {index + 1}", row, self.spec, self.folder)
        except ValueError as error:
            raise MalformedSample(f"shard {shard} of {self.spec} breaks off: {first_line(error)}") from None
        except OSError as error:
            raise UserError(f"Cannot read {self.spec}: {first_line(error)}. Check it, then run again.") from None


def _call(spec: DataSpec, function: str, *arguments: Any, **options: Any) -> Any:
    import datasets

    try:
        return getattr(datasets, function)(*arguments, **options)
    except Exception as error:  # the library, pyarrow and the hub's client share no base class
        raise UserError(
            f"{spec} does not exist here or on the hub, or cannot be read: {first_line(error)}. Check the name."
        ) from None
