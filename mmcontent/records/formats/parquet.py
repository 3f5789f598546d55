"""Parquet files that list pictures by path or address. Those that hold the pictures themselves are shards."""

from pathlib import Path

from mmcontent.records.account import Account
from mmcontent.records.cells import flattened, plain_number
from mmcontent.records.columns import map_columns
from mmcontent.records.formats.table import Rows, Table
from mmcontent.records.samples import PREFERRED
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError, first_line


def lists_pictures(path: Path, spec: DataSpec) -> bool:
    """Whether the file's column of pictures is text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return True  # `read_parquet` says what is wrong
    column = map_columns(schema.names, spec, PREFERRED).first("image")
    has_bytes = any("binary" in str(field.type) for field in schema)
    return not has_bytes and (column is None or "struct" not in str(schema.field(column).type))


def read_parquet(path: Path, spec: DataSpec, account: Account) -> Table:
    return Table("Parquet", _rows(path))


def _rows(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = (cells for batch in file.iter_batches(1024) for cells in batch.to_pylist())
            for number, cells in enumerate(rows, start=1):
                plain = {name: plain_number(value) for name, value in cells.items()}
                yield f"row {number}", flattened(plain, f"{path}, row {number}")
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {first_line(error)}. Write it again.") from None
