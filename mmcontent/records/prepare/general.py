"""What a general model trains on: many different objects, and real backgrounds."""

from collections import defaultdict
from pathlib import Path

from mmcontent.records.prepare.subset import Subset, find_images
from mmcontent.records.record import Record

LONGEST = 256
PLACES = (
    "coast",
    "forest",
    "highway",
    "insidecity",
    "inside_city",
    "mountain",
    "opencountry",
    "street",
    "tallbuilding",
)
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


def select_objects(source: Path) -> Subset:
    """The object categories of Konkle, Brady, Alvarez and Oliva (2010): about 17 objects in each of 200 classes."""
    classes = defaultdict(list)
    for file, match in find_images(source, r"17-objects/([^/]+)/(?:TestItems/)?[^/]+", "17-objects/abacus/ab44.jpg"):
        classes[NAMES.get(match[1], match[1])].append(file)
    subset = Subset(longest=LONGEST)
    for name, files in classes.items():
        folder = name.replace(" ", "-")
        for number, file in enumerate(files):
            image = subset.copy(file, f"{folder}/{number:02}.jpg")
            subset.add("train.csv", Record(image, f"{folder}-{number:02}", name, name))
    return subset


def select_places(source: Path) -> Subset:
    """The outdoor scenes of Oliva and Torralba (2001), as published or sorted into a folder for each kind."""
    subset = Subset(longest=LONGEST)
    for file, match in find_images(source, rf"({'|'.join(PLACES)})[_/]([a-z]*\d+)\.jpg", "coast_arnat59.jpg"):
        subset.copy(file, f"{match[1].lower().replace('_', '')}-{match[2]}.jpg")
    return subset
