"""The sets of a general model: objects and backgrounds to train on, and three for zero-shot accuracy across styles."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mmcontent.records.prepare.subset import Subset, find_images, shuffled

PLACES = "coast|forest|highway|inside_?city|mountain|opencountry|street|tallbuilding"
# The folders whose names are not plain English. These words are model-labelled.
NAMES = {
    "armyguy": "toy soldier", "babushkadolls": "nesting doll", "babycarriage": "baby carriage",
    "barbiedoll": "fashion doll", "baseballcards": "baseball card", "bathsuit": "swimsuit",
    "beanbagchair": "beanbag chair", "bearteddy": "teddy bear", "beermug": "beer mug", "bill": "banknote",
    "bonzai": "bonsai", "bowtie": "bow tie", "breadloaf": "loaf of bread", "candleholderwithcandle": "candle holder",
    "carfront": "car", "ceilingfan": "ceiling fan", "cheesegrater": "cheese grater", "cherubstatue": "cherub statue",
    "christmasstocking": "Christmas stocking", "christmastreeornamantball": "Christmas bauble",
    "coatrack": "coat rack", "coffeemug": "coffee mug", "computer_key": "computer key", "cookingpan": "frying pan",
    "cookpot": "cooking pot", "cupsaucer": "cup and saucer", "decorativescreen": "folding screen",
    "earings": "pair of earrings", "easteregg_redo": "Easter egg", "exercise_equipment": "exercise machine",
    "gamehandheld": "handheld game", "garbagetrash": "trash can", "goggle": "pair of goggles", "golfball": "golf ball",
    "leaves": "leaf", "licenseplate": "license plate", "magazinecovers": "magazine cover",
    "makeupcompact": "makeup compact", "mp3player": "MP3 player", "muffins": "muffin", "nailpolish": "nail polish",
    "orifan": "hand fan", "patioloungechair": "lounge chair", "pokercard": "playing card", "powerstrip": "power strip",
    "recordplayer": "record player", "ringbinder": "ring binder", "roadsign": "road sign",
    "rollerskates": "roller skate", "saltpeppershake": "salt shaker", "sippycup": "sippy cup",
    "snowglobe": "snow globe", "sodacan": "soda can", "tablesmall": "small table", "tennisracquet": "tennis racket",
    "toiletseat": "toilet seat", "toyhorse": "toy horse", "toyrabbit": "toy rabbit",
    "videoGameController": "game controller", "watergun": "water gun", "windchime": "wind chime",
    "wineglass": "wine glass",
}  # fmt: skip


def objects(source: Path) -> Subset:
    """The object categories of Konkle, Brady, Alvarez and Oliva (2010): about 17 objects in each of 200 classes."""
    classes = defaultdict(list)
    for file, match in find_images(source, r"17-objects/([^/]+)/(?:TestItems/)?[^/]+", "17-objects/abacus/NAME.jpg"):
        classes[NAMES.get(match[1], match[1])].append(file)
    subset = Subset(longest=256)
    for name, files in classes.items():
        folder = name.replace(" ", "-")
        for number, file in enumerate(files):
            image = subset.copy(file, f"{folder}/{number:02}.jpg")
            subset.add("train.csv", image, f"{folder}-{number:02}", name, label=name)
    return subset


def places(source: Path) -> Subset:
    """The outdoor scenes of Oliva and Torralba (2001), as published or sorted into a folder for each kind."""
    subset = Subset(longest=256)
    for file, match in find_images(source, rf"({PLACES})[_/](\w+)\.jpg", "coast_arnat59.jpg"):
        subset.copy(file, f"{match[1].lower().replace('_', '')}-{match[2]}.jpg")
    return subset


def pacs(source: Path) -> Subset:
    """PACS (Li, Yang, Song and Hospedales, ICCV 2017): 25 images of each class in each domain."""
    return _of_domains(source, {name: name for name in ("art_painting", "cartoon", "photo", "sketch")}, 25)


def shape16(source: Path) -> Subset:
    """The stimuli of Geirhos et al. (ICLR 2019): 10 of each class as edges, as silhouettes and with a wrong texture."""
    domains = {"edges": "edges", "filled-silhouettes": "silhouettes", "style-transfer-preprocessed-512": "cue_conflict"}
    return _of_domains(source, domains, 10)


def art(source: Path) -> Subset:
    """Photo-Art-50 (Wu, Cai and Hall): 5 artworks of each class but the two of people."""
    people, renamed = ("159", "253"), {"101": "headphones", "252": "car"}  # by Caltech-256's numbers
    subset = Subset(longest=320)
    pattern = r"(\d{3})\.([^/]+?)(?:-101)?/\1a_(\d+)\.jpg"
    for file, match in find_images(source, pattern, "002.american-flag/002a_0001.jpg"):
        if match[1] not in people and int(match[3]) in (1, 9, 17, 25, 33):
            subset.copy(file, f"art/{renamed.get(match[1], match[2].replace('-', ' '))}/{file.name}")
    return subset


def _of_domains(source: Path, domains: Mapping[str, str], count: int) -> Subset:
    """Written as DOMAIN/CLASS/IMAGE. `domains` has our name for each of the set's folders."""
    subset = Subset()
    for folder, domain in domains.items():
        classes: dict[str, dict[str, Path]] = defaultdict(dict)
        for file, match in find_images(source, rf"{folder}/([^/]+)/[^/]+", f"{folder}/dog/NAME"):
            words = [word.rstrip("0123456789") for word in file.stem.split("-")]
            if words != [match[1]] * 2:  # `cat1-cat2.png` is no cue conflict
                classes[match[1]][file.name] = file
        for label, files in classes.items():
            for file in shuffled(files.values())[:count]:
                subset.copy(file, f"{domain}/{label}/{file.name}")
    return subset
