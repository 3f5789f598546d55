"""The tutorial and the HTTP example run as they are written."""

import json
import re
import runpy
import shlex
import shutil
import threading
from http.client import HTTPConnection
from pathlib import Path

import pandas as pd
import pytest
import transformers

import mmcontent
from mmcontent import Gallery
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from support.helpers import noise_image, words
from support.tiny_detector import make_detector

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_tutorial(cli, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_manifest(tmp_path / "catalog.csv", read_records("world:gallery:6"))
    Path("shelves").mkdir()
    truth = {shutil.copy(one.image, "shelves"): one.instance for one in read_records("world:queries:1")}
    small = {key: value for key, value in quick.items() if not key.startswith(("model", "data", "output", "valid"))}
    detector = make_detector(tmp_path / "owl")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        command = shlex.split(line)[1:]
        if command[0] == "train":
            command += words(small | {"train.steps": 2, "variants.per_image": 1})
            command += [] if "model=" in line else ["model=tiny:siglip"]
        result = cli(*command, *(["--detector", detector] if "--find" in command else []))
        assert result.code == 0, (line, result.err)
        if command[-1] == "found.csv":  # the reviewer draws a box on all photos but one
            found = pd.read_csv("found.csv").drop_duplicates("image")[1:]
            drawn = {"xmin": 30, "ymin": 30, "xmax": 190, "ymax": 190, "reviewed": "yes"}
            found.assign(instance=found.image.map(truth), **drawn).to_csv("found-reviewed.csv", index=False)
        if command[0] == "train" and "model=" in line:
            shutil.rmtree("runs/first")
    assert len(json.loads(Path("runs/second/trained_on.json").read_text())["images"]) == 6 + len(truth) - 1
    assert isinstance(transformers.AutoModel.from_pretrained("shop-model"), transformers.SiglipModel)
    final = pd.read_csv("final.csv")
    assert set(final.image) == set(truth) and (final.instance.notna() == (final.score > 0.5)).all()


def test_the_http_example(catalog, tmp_path):
    with Gallery.editing(tmp_path / "gallery.parquet", mmcontent.load("tiny:clip")) as gallery:
        gallery.add(catalog)
        gallery.calibrate(threshold=0.99)
    record = read_records(catalog)[3]
    noise_image(0).save(tmp_path / "stranger.png")
    make_server = runpy.run_path(str(ROOT / "docs/examples/serve.py"))["make_server"]

    def post(body):
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        connection = HTTPConnection(*server.server_address)
        connection.request("POST", "/", body)
        response = connection.getresponse()
        thread.join()
        return response.status, json.load(response)

    with make_server(tmp_path / "gallery.parquet", "tiny:clip", "0") as server:
        assert post(record.image.read_bytes())[1]["instance"] == record.instance
        status, answer = post((tmp_path / "stranger.png").read_bytes())
        assert (status, answer["instance"], len(answer["candidates"])) == (200, None, 5)
        status, answer = post(b"no picture")
        assert status == 400 and "not an image" in answer["error"]
