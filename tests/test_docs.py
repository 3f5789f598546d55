import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

from mmcontent.cli.commands import app
from mmcontent.config.schema import SECTIONS, recipe_fields

ROOT = Path(__file__).parents[1]
BY_NAME = {"ids": lambda page: str(page.relative_to(ROOT))}
PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_says_what_the_docstrings_say():
    for path, text in runpy.run_path(str(ROOT / "docs/update.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "Run python docs/update.py."


@pytest.mark.parametrize("page", PAGES, **BY_NAME)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, **BY_NAME)
def test_every_command_flag_and_recipe_key_that_is_shown_exists(page):
    text = page.read_text("utf-8")
    scripts = "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).replace("\\\n", " ")
    for line in re.findall(r"(?m)(?:^|-m )mmcontent (.*)", scripts):
        command, words = typer.main.get_command(app), shlex.split(line.partition("|")[0], comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {"--help", *(name for one in command.params for name in (*one.opts, *one.secondary_opts))}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags, line
    keys = re.findall(rf"[`' ]((?:{'|'.join(SECTIONS)})\.[a-z_]+)=", text)
    assert set(keys) <= dict(recipe_fields()).keys()
