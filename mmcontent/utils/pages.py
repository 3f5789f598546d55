"""Self-contained HTML pages, and Markdown. Everything put into them is escaped, so users' text stays text."""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from mmcontent.utils.files import atomic


def render(template: str, **values: Any) -> str:
    """Fill a template. In a Markdown one, users' text must have gone through `markdown_text`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mmcontent"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render an HTML template to a file."""
    with atomic(path) as draft:
        draft.write_text(render(template, **values), "utf-8", errors="replace")


def inline(image: Image.Image, longest: int) -> str:
    """A thumbnail as the address of an `img`."""
    small = image.copy()
    file = io.BytesIO()
    small.thumbnail((longest, longest))
    small.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def markdown_text(text: str) -> str:
    """One line that Markdown shows as it is written."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", " ".join(text.split()))


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose cells are shown as they are written."""
    lines = [" | ".join(map(markdown_text, row)) for row in (headings, *rows)]
    return "\n".join(f"| {line} |" for line in (lines[0], " | ".join(["---"] * len(headings)), *lines[1:]))
