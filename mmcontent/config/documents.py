"""Reading a user's YAML into a schema, with errors that name the line or the key and the fix."""

from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from mmcontent.config.migrate import FORMAT, check_format
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.text import read_text

S = TypeVar("S", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Safe YAML that leaves numbers and dates as text for the schema to read, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in names:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            names.add(key.value)
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file whose `format` this version understands."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > limits.YAML:
        raise UserError(f"{path} is too large for settings. To train on a data file, write data={path}.")
    try:
        values = deepcopy(_parsed(read_text(path))) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: {error.problem}. Correct the YAML there.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not YAML: {first_line(error)}. Save it as plain text.") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} does not hold 'key: value' lines. To train on a data file, write data={path}.")
    _require_modest(values, path)
    check_format(values.get("format", FORMAT), path)
    return values


@lru_cache(4)  # a run reads its vocabulary several times, and the parser is slow
def _parsed(text: str) -> Any:
    return yaml.load(text, _Loader)


def _require_modest(values: object, path: Path) -> None:
    """Refuse YAML whose aliases expand to too many values, or refer to themselves."""
    waiting = [(values, 0)]
    count = 0
    while waiting:
        value, depth = waiting.pop()
        if (count := count + 1) > limits.YAML or depth > limits.NESTING:
            raise UserError(f"{path} is nested too deeply, or its aliases repeat too much. Write the values out.")
        if isinstance(value, dict | list):
            waiting += [(inner, depth + 1) for inner in (value.values() if isinstance(value, dict) else value)]


def validate(schema: type[S], values: Mapping[str, Any], where: str = "") -> S:
    """`values` as `schema`, or an error that gives the field, its value and the allowed values."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise explained(error, where) from None


def explained(error: ValidationError, where: str = "") -> UserError:
    """pydantic's first validation error, as one line."""
    faults = error.errors()
    fault = faults[0]
    alike = [other for other in faults if other["loc"][:-1] == fault["loc"][:-1] and other["input"] is fault["input"]]
    is_union = len(alike) > 1 and "literal" in str(alike[-1]["loc"][-1])
    key = ".".join(map(str, fault["loc"][:-1] if is_union else fault["loc"]))
    if fault["type"] == "missing":
        return UserError(f"{where}'{key}' is not set. Add it.")
    if fault["type"] == "extra_forbidden":
        return UserError(f"{where}unknown key '{key}'. Correct or delete it.")
    wanted = ", or ".join(other["msg"].removeprefix("Value error, ") for other in (alike if is_union else [fault]))
    return UserError(f"{where}{key}={fault['input']} is not valid: {wanted.replace('Input', 'it')}.")
