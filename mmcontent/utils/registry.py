"""Named parts that users can add to: engines, encoder families, tuning modes, loss terms and exporters."""

import pkgutil
import re
from collections.abc import Mapping
from typing import Generic, TypeVar, cast

from mmcontent.utils.errors import UserError, first_line, optional

T = TypeVar("T")

IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


class Registry(Generic[T]):
    """The parts of one kind, by name. A built-in part is imported when it is first asked for.

    Args:
        kind: What the parts are called in messages, such as "engine".
        base: The class that every part derives from. Nothing else that an import path names is ever called.
        builtin: The import path, `module:Class`, of each part that ships with the package.
        extras: For built-in parts that need further libraries, the extra that installs them.
    """

    def __init__(
        self, kind: str, base: type, builtin: Mapping[str, str], extras: Mapping[str, str] | None = None
    ) -> None:
        self.kind = kind
        self.base = base
        self._builtin = dict(builtin)
        self._extras = dict(extras or {})
        self._registered: dict[str, type[T]] = {}

    def names(self) -> list[str]:
        """The built-in names, then those that were registered."""
        return [*self._builtin, *self._registered]

    def register(self, name: str, part: type[T]) -> None:
        """Make the class `part` available under `name`, in this process."""
        if name in self._builtin:
            raise UserError(f"'{name}' is a built-in {self.kind}. Register yours under another name.")
        self._registered[name] = self._checked(name, part)

    def get(self, name: str) -> type[T]:
        """The class for a name, or for an import path such as `my_package.engines:Foggy`."""
        if name in self._registered:
            return self._registered[name]
        if name in self._builtin:
            if name in self._extras:
                optional(self._builtin[name].partition(":")[0], self._extras[name])
            return pkgutil.resolve_name(self._builtin[name])
        if not IMPORT_PATH.fullmatch(name):
            raise UserError(
                f"There is no {self.kind} '{name}'. Use {', '.join(self.names())}, or your own as package.module:Class."
            )
        try:
            part = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise UserError(
                f"Cannot import the {self.kind} {name}: {first_line(error)}. Install its package, or set PYTHONPATH."
            ) from None
        return self._checked(name, part)

    def _checked(self, name: str, part: object) -> type[T]:
        if not (isinstance(part, type) and issubclass(part, self.base)):
            raise UserError(f"{name} is no {self.kind}. Give a class that derives from {self.base.__name__}.")
        return cast(type[T], part)
