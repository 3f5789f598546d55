"""The real client against a stand-in hub. It runs in a process of its own, since it reads its address on import."""

import json
import os
import subprocess
import sys

import pytest

from support.stand_in_hub import TOKEN, stand_in_hub

CLIENT = """
import json, os, re, sys
from pathlib import Path
from huggingface_hub import HfApi
from PIL import Image
import mmcontent

def push(repo, token=sys.argv[1], **options):
    os.environ["HF_TOKEN"] = token
    try:
        mmcontent.export_model("tiny:siglip", "out", push=repo, **options)
    except mmcontent.UserError as error:
        return f"{error} {mmcontent.load('out').encoder.fingerprint() == expected}"
    exec(re.search("```python(.*?)```", Path("out/README.md").read_text(), re.S)[1], {})

def light(model):
    try:
        return mmcontent.load(model, space="light").embed_texts("in dim light")[0].tolist()
    except mmcontent.UserError as error:
        return str(error)

def refusal(*arguments, **options):
    try:
        mmcontent.export_model(*arguments, **options)
    except mmcontent.UserError as error:
        return str(error)

small = {"masks.auto": False, "gate.enabled": False}
small |= {"variants": {"per_image": 4, "size": 32}, "train.steps": 1, "style.properties": "light"}
mmcontent.train(small, model="tiny:siglip", data="world:train:4", output="styled")
os.environ["HF_TOKEN"] = sys.argv[1]
mmcontent.export_model("styled", "styled-out", push="me/styled")
expected = mmcontent.load("tiny:siglip").encoder.fingerprint()
Image.new("RGB", (40, 30), "red").save("photo.jpg")
outcomes = {
    "no token": push("me/a", token=""),
    "wrong token": push("me/a", token="hf_wrong"),
    **{owner: push(f"{owner}/a") for owner in ("forbidden", "limited", "dropped")},
    "public": push("me/open", public=True, format="open_clip"),
    "already public": push("me/open"),
    "private": push("me/model"),
    "loads back": mmcontent.load("me/model").encoder.fingerprint() == expected,
    "light": {model: light(model) for model in ("styled", "me/styled", "me/model")},
}
mmcontent.export_model("styled", "twice", push="me/twice")
HfApi().upload_file(path_or_fileobj=b"mine", path_in_repo="notes.txt", repo_id="me/twice")
mmcontent.export_model("tiny:clip", "twice", push="me/twice")
HfApi().upload_file(path_or_fileobj=b"my card", path_in_repo="README.md", repo_id="me/twice")
outcomes["edited card"] = refusal("tiny:clip", "twice", push="me/twice")
Path("twice/private.txt").write_text("not for the hub")
mmcontent.export_model("tiny:clip", "twice", push="me/twice", overwrite=True)
mmcontent.train(small, model="me/styled", data="world:train:4", output="child")
outcomes["own base"] = refusal("child", "child-out", push="me/styled", overwrite=True)
Path("outcomes.json").write_text(json.dumps(outcomes))
"""


def visible_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.slow
def test_pushing_and_its_failures(tmp_path):
    with stand_in_hub() as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_XET": "1"}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= settings | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run([sys.executable, "-c", CLIENT, TOKEN], cwd=tmp_path, env=environment, check=True, timeout=300)
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert (outcomes["public"], outcomes["private"], outcomes["loads back"]) == (None, None, True)
    for case, cause in {
        "no token": "there is no token",
        "wrong token": "does not accept your token",
        "forbidden": "may not write",
        "limited": "limiting your requests",
        "dropped": "connection failed",
        "already public": "--public",
    }.items():
        assert cause in outcomes[case] and outcomes[case].endswith("to push it. True")
    assert [(hub.repos[name]["private"], hub.repos[name]["commits"]) for name in ("me/model", "me/open")] == [
        (True, 1),
        (False, 1),
    ]
    assert hub.repos["me/model"]["files"] == visible_files(tmp_path / "out")
    assert not any(TOKEN.encode() in content for content in hub.repos["me/model"]["files"].values())
    light = outcomes["light"]
    assert light["me/styled"] == pytest.approx(light["styled"], abs=1e-3) and len(light["styled"]) == 32
    assert "no style heads" in light["me/model"]
    assert b"4 images of 4 instances" in hub.repos["me/styled"]["files"]["README.md"]
    second = visible_files(tmp_path / "twice") | {"notes.txt": b"mine"}
    del second["private.txt"]
    assert hub.repos["me/twice"]["files"] == second and "style_heads.safetensors" not in second
    assert "README.md of me/twice has changed" in outcomes["edited card"]
    assert "is read from" in outcomes["own base"] and hub.repos["me/styled"]["commits"] == 1


def test_a_dry_run_lists_the_files_and_sends_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.delattr("mmcontent.export.hub.push")
    result = cli("export", "tiny:clip", "--out", tmp_path / "out", "--push", "me/model", "--dry-run")
    assert result.code == 0 and "private" in result.out
    assert all(name in result.out for name in visible_files(tmp_path / "out"))
    assert "OWNER/NAME" in cli("export", "tiny:clip", "--out", tmp_path / "b", "--push", "no owner").err
