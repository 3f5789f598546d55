"""`prepare`, on small mock copies of each data set's layout."""

import json
from collections import Counter

import pytest
from PIL import Image

from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from support.data_files import png, write


@pytest.fixture
def prepare(cli, tmp_path):
    """Runs the command on these files, and returns a function that reads a part of its output."""

    def run(name, files, *options):
        write(tmp_path / "copy", files if isinstance(files, dict) else dict.fromkeys(files, png(0)))
        result = cli("prepare", name, tmp_path / "copy", "--out", tmp_path / "out", *options)
        assert result.code == 0, result.err
        return lambda part="": read_records(tmp_path / "out" / part)

    return run


def sizes(records):
    return dict(Counter(record.instance for record in records))


def test_grocery(prepare, cli, tmp_path):
    classes = (
        "Name,ID,Coarse,Coarse ID,Picture,Text\nBosc,0,Pear,0,/i/bosc.jpg,/t\nOat-Milk,1,Oat-Milk,1,/i/oat.jpg,/t\n"
    )
    lists = {
        f"dataset/{split}.txt": "".join(f"{split}/{n}.jpg, 1, 1\n" for n in range(10))
        for split in ("train", "val", "test")
    }
    files = {"dataset/classes.csv": classes, **lists}
    root = tmp_path / "copy/dataset"
    part = prepare("grocery", files)
    assert part("catalog.csv")[0] == Record(root / "i/bosc.jpg", "Bosc", "Bosc Pear", "pear")
    assert part("store_test.csv") == [
        Record(root / f"test/{n}.jpg", "Oat-Milk", "Oat Milk", "oat milk") for n in range(10)
    ]
    part = prepare("grocery", files, "--subset")
    assert [len(part(f"store_{split}.csv")) for split in ("train", "val", "test")] == [4, 10, 8]
    (tmp_path / "out/catalog.csv").write_text("my corrections")
    assert "--overwrite" in cli("prepare", "grocery", root, "--out", tmp_path / "out").err
    assert (tmp_path / "out/catalog.csv").read_text() == "my corrections"


def test_signs_keep_each_track_in_one_set(prepare, tmp_path):
    files = {f"Meta/{number}.png": png(number) for number in (14, 35)}
    track_of = {}
    for number, tracks in ((14, 12), (35, 6)):
        for track in range(tracks):
            for frame, width in enumerate((39, 40, 45)):
                picture = png(len(files), (2, width))
                files[f"Train/{number}/{number:05}_{track:05}_{frame:05}.png"] = picture
                track_of[picture] = (f"sign-{number}", track)
    files |= {f"Test/{index:05}.png": png(index, (2, 30 + index)) for index in range(20)}
    files["Test.csv"] = "Width,ClassId,Path\n" + "".join(f"0,14,Test/{index:05}.png\n" for index in range(20))
    part = prepare("signs", files)
    assert [record.caption for record in part("catalog.csv")] == [
        "the road sign for stop",
        "the road sign for ahead only",
    ]
    assert (sizes(part("val.csv")), sizes(part("test.csv"))) == ({"sign-14": 5, "sign-35": 3}, {"sign-14": 7})
    assert all(track_of[record.image.read_bytes()][0] == record.instance for record in part("val.csv"))
    photos = part("val.csv") + part("unlabelled")
    assert len({track_of[record.image.read_bytes()] for record in photos}) == len(photos) == 18
    assert all(Image.open(record.image).width >= 40 for record in photos + part("test.csv"))


def test_grozi(prepare):
    files = {"index/UPC_index.txt": "".join(f"{n}\r\n01200000{n}\r\nGum  no. {n}\r\n\r\n" for n in range(1, 5))}
    for number in range(1, 5):
        files |= {f"inVitro/{number}/web/JPEG/web{index}.jpg": png(index) for index in (10, 2)}
        files |= {f"inSitu/{number}/video/video{index}.png": png(index) for index in range(1, 13)}
    part = prepare("grozi", files)
    assert [(one.caption, one.image.read_bytes()) for one in part("catalog.csv")] == [
        (f"Gum no. {n}", png(2)) for n in (1, 2, 4)
    ]
    assert sizes(part("val.csv")) == {"grozi-1": 6, "grozi-4": 6}
    assert [(one.instance, one.image.read_bytes()) for one in part("test.csv")] == [
        ("grozi-2", png(n)) for n in range(2, 13, 2)
    ]


def test_belongings(prepare):
    captions = {f"{n}.jpg": [f"boy_funko_pop on shelf {n}"] for n in range(14)} | {
        "x.jpg": ["a man with boy_funko_pop"]
    }
    files = {f"dataset/boy_funko_pop/{name}": png(0, (4, 896)) for name in captions}
    files |= {
        "dataset/boy_funko_pop/captions.json": json.dumps(captions),
        "dataset/bo/captions.json": '{"1.jpg": "bo"}',
    }
    parts = list(map(prepare("belongings", files | {"dataset/bo/1.jpg": png(0)}), ["train.csv", "val.csv", "test.csv"]))
    assert list(map(sizes, parts)) == [{"boy funko pop": count} for count in (3, 4, 7)]
    assert {(one.image.name, one.caption) for part in parts for one in part} == {
        (f"{n:02}.jpg", f"boy funko pop on shelf {n}") for n in range(14)
    }
    assert Image.open(parts[0][0].image).size == (448, 2)


def test_eth80(prepare):
    views = ("090-045", "090-180", "090-292", "068-090", "066-207", "045-000", "035-135", "000-000", "022-000")
    names = [(thing, f"{thing}-{view}") for thing in ("cow5", "cow6", "car11", "car6") for view in views]
    part = prepare(
        "eth80", [file for thing, name in names for file in (f"{thing}/{name}.png", f"{thing}/maps/{name}-map.png")]
    )
    assert (sizes(part("train.csv")), sizes(part("test.csv"))) == ({"car11": 8, "cow5": 8}, {"car6": 8, "cow6": 8})
    last = part("test.csv")[-1]
    assert (last.caption, last.label, last.style) == ("a toy cow", "cow", {"viewpoint": "from directly above"})
    assert (Image.open(last.image).format, last.mask.read_bytes()) == ("JPEG", png(0))


def test_lions(prepare):
    files = [f"Lion_Data_Zero/{'val' if name in 'AF' else 'train'}/{name}/{name}_Nose.png" for name in "ABCDEFGH"]
    part = prepare("lions", [*files, "Nyala_Data_Zero/train/1/a.png"])
    assert ["".join(sizes(part(f"{split}.csv"))) for split in ("train", "val", "test")] == ["ABDFG", "CH", "E"]


def test_pacs(prepare):
    domains = ("art_painting", "cartoon", "photo", "sketch")
    records = prepare("pacs", [f"kfold/{domain}/dog/pic_{n}.jpg" for domain in domains for n in range(27)])()
    assert Counter((record.domain, record.label) for record in records) == {(domain, "dog"): 25 for domain in domains}


def test_shape16_leaves_out_textures_of_the_same_class(prepare):
    names = ["edges/cat/cat1", "filled-silhouettes/cat/cat1"]
    names += [f"style-transfer-preprocessed-512/cat/cat1-{texture}" for texture in ("cat2", "car2")]
    records = prepare("shape16", [f"stimuli/{name}.png" for name in names])()
    assert [(one.domain, one.image.stem) for one in records] == [
        ("cue_conflict", "cat1-car2"),
        ("edges", "cat1"),
        ("silhouettes", "cat1"),
    ]


def test_art(prepare):
    folders = ("064.elephant-101", "107.hot-air-balloon", "159.people", "252.car-side-101")
    records = prepare(
        "art", [f"{one}/{one[:3]}{kind}_{n:04}.jpg" for one in folders for kind in "ap" for n in (1, 2, 9)]
    )()
    assert [(record.label, record.image.stem[3:]) for record in records] == [
        (label, number) for label in ("car", "elephant", "hot air balloon") for number in ("a_0001", "a_0009")
    ]


@pytest.mark.parametrize(
    "name", ["grocery", "signs", "grozi", "belongings", "eth80", "lions", "pacs", "shape16", "art"]
)
def test_another_folder_is_refused_and_nothing_is_written(cli, tmp_path, name):
    write(tmp_path / "copy", ["a.png"])
    result = cli("prepare", name, tmp_path / "copy", "--out", tmp_path / "out")
    assert result.code == 2 and f"{tmp_path}/copy has no" in result.err and not (tmp_path / "out").exists()


def test_a_damaged_copy_is_refused(cli, tmp_path):
    write(tmp_path / "copy", {"00000.png": png(0), "gt.txt": "00000.ppm;1;2"})
    result = cli("prepare", "roads", tmp_path / "copy", "--out", tmp_path / "out")
    assert result.code == 2 and "differs from the published data set" in result.err


def test_objects_get_plain_names_and_each_is_an_instance(prepare):
    names = ["bearteddy/a.jpg", "bearteddy/TestItems/b.JPG", "abacus/c.jpg"]
    part = prepare("objects", [*(f"data/17-objects/{name}" for name in names), "Synthetic/abacus/d.jpg"])
    assert [(one.instance, one.caption) for one in part("train.csv")] == [
        ("abacus-00", "abacus"),
        ("teddy-bear-00", "teddy bear"),
        ("teddy-bear-01", "teddy bear"),
    ]


def test_places_in_either_layout(prepare):
    part = prepare("places", ["coast_arnat59.jpg", "train/inside_city/a12.jpg", "plots/loss.jpg"])
    assert [one.image.name for one in part()] == ["coast-arnat59.jpg", "insidecity-a12.jpg"]


def test_roads_keep_empty_scenes_and_no_cut_out_signs(prepare):
    files = {f"Full/{number:05}.png": png(number, (40, 40)) for number in range(53)} | {"Full/14/00000.png": png(0)}
    part = prepare("roads", files | {"Full/gt.txt": "00000.ppm;1;2;10;20;14\r\n00000.ppm;20;2;30;20;3\r\n"})
    val, test = part("val.csv"), part("test.csv")
    assert [len({one.image for one in some}) for some in (val, test)] == [50, 3]
    signs = [(one.image.name, one.instance, one.box) for one in val + test if not one.unknown]
    assert signs == [("00000.jpg", "sign-14", (1, 2, 11, 21)), ("00000.jpg", "sign-3", (20, 2, 31, 21))]
