"""The `prepare` commands."""

import pkgutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import Out, Overwrite

app = typer.Typer(
    help="Build a benchmark from your copy of a public data set.", no_args_is_help=True, rich_markup_mode=None
)

# Each set's selection, below `mmcontent.records.prepare`, and its help.
SUBSETS = {
    "signs": ("signs:select_signs", "German road signs, from GTSRB: templates, and street photos."),
    "grozi": ("grozi:select_grozi", "Products, from GroZi-120: web pictures, and frames of shelf videos."),
    "belongings": ("belongings:select_belongings", "Toys, ornaments and pets at home, from MyVLM, with sentences."),
    "eth80": ("eth80:select_eth80", "80 objects in 8 classes, from ETH-80, with masks."),
    "lions": ("lions:select_lions", "Lions to re-identify, from tvanzyl/wildlife_reidentification."),
    "roads": ("signs:select_roads", "Street scenes with their road signs boxed, from GTSDB."),
    "objects": ("general:select_objects", "3,400 objects in 200 classes, from Konkle et al., for a general model."),
    "places": ("general:select_places", "Outdoor backgrounds, from Oliva and Torralba's eight kinds of scene."),
    "pacs": ("zero_shot:select_pacs", "Seven classes in four styles, from PACS."),
    "shape16": ("zero_shot:select_shape16", "Edges, silhouettes and cue conflicts, from rgeirhos/texture-vs-shape."),
    "art": ("zero_shot:select_art", "Artworks of 48 classes, from Photo-Art-50."),
}


@app.command()
def grocery(
    clone: Annotated[Path, Argument(help="Your clone of GroceryStoreDataset.", show_default=False)],
    out: Out = Path("datasets/grocery"),
    subset: Annotated[bool, Option("--subset", help="Keep 4 training and 8 test photos of each product.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """The Grocery Store data set: a catalogue, and photos taken in stores."""
    _prepare("grocery", "grocery:select_grocery_subset" if subset else "grocery:select_grocery", clone, out, overwrite)


def _prepare(name: str, selection: str, source: Path, out: Path, overwrite: bool) -> None:
    from mmcontent.records.prepare.subset import prepare

    select = pkgutil.resolve_name(f"mmcontent.records.prepare.{selection}")
    for path, count in prepare(name, select, source, out, overwrite).items():
        print(f"{path}: {count} images")


def _add_command(name: str, selection: str, description: str) -> None:
    default = Path("datasets", name)

    @app.command(name, help=description)
    def command(
        source: Annotated[Path, Argument(help="Your unpacked copy of the data set.", show_default=False)],
        out: Out = default,
        overwrite: Overwrite = False,
    ) -> None:
        _prepare(name, selection, source, out, overwrite)


for _name, _entry in SUBSETS.items():
    _add_command(_name, *_entry)
