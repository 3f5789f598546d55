"""Three sets for zero-shot accuracy across styles. Each is written as DOMAIN/CLASS/IMAGE."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mmcontent.records.prepare.subset import Subset, find_images, shuffled

PACS_DOMAINS = {name: name for name in ("art_painting", "cartoon", "photo", "sketch")}
SHAPE_DOMAINS = {
    "edges": "edges",
    "filled-silhouettes": "silhouettes",
    "style-transfer-preprocessed-512": "cue_conflict",
}
ART_NUMBERS = (1, 9, 17, 25, 33)
ART_LONGEST = 320
PEOPLE = ("159", "253")  # Caltech-256's numbers for "people" and "faces"
RENAMED = {"101": "headphones", "252": "car"}


def select_pacs(source: Path) -> Subset:
    """PACS (Li, Yang, Song and Hospedales, ICCV 2017): 25 images of each class in each domain."""
    return _of_domains(source, PACS_DOMAINS, 25)


def select_shape16(source: Path) -> Subset:
    """The stimuli of Geirhos et al. (ICLR 2019): 10 of each class as edges, as silhouettes and with a wrong texture."""
    return _of_domains(source, SHAPE_DOMAINS, 10)


def select_art(source: Path) -> Subset:
    """Photo-Art-50 (Wu, Cai and Hall): 5 artworks of each class but the two of people."""
    subset = Subset(longest=ART_LONGEST)
    pattern = r"(\d{3})\.([^/]+?)(?:-101)?/\1a_(\d+)\.jpg"
    for file, match in find_images(source, pattern, "002.american-flag/002a_0001.jpg"):
        if match[1] not in PEOPLE and int(match[3]) in ART_NUMBERS:
            subset.copy(file, f"art/{RENAMED.get(match[1], match[2].replace('-', ' '))}/{file.name}")
    return subset


def _of_domains(source: Path, domains: Mapping[str, str], count: int) -> Subset:
    subset = Subset()
    for folder, domain in domains.items():
        classes: dict[str, dict[str, Path]] = defaultdict(dict)
        for file, match in find_images(source, rf"{folder}/([^/]+)/[^/]+", f"{folder}/dog/NAME"):
            if not _has_its_own_texture(file):
                classes[match[1]][file.name] = file
        for label, files in classes.items():
            for file in shuffled(files.values())[:count]:
                subset.copy(file, f"{domain}/{label}/{file.name}")
    return subset


def _has_its_own_texture(file: Path) -> bool:
    """Whether a cue conflict, such as `cat1-cat2.png`, is none."""
    words = [word.rstrip("0123456789") for word in file.stem.split("-")]
    return words == [file.parent.name] * 2
