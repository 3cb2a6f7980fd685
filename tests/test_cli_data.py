"""What the commands make of parts, copies, stray files and encodings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from shaded import fill

from cnnrs.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def noise(folder, count, classes=("a", "b")):
    random = np.random.default_rng(list(folder.encode()))
    images = enumerate(random.integers(0, 256, (count, 8, 8), np.uint8))
    fill(Path(folder), {f"{classes[at % len(classes)]}/{at}.png": image for at, image in images})


def sides(arguments):
    result = json.loads(run(f"train {arguments} -o m.cnn --epochs 1 --json").stdout)
    return result["training_samples"], result["validation_samples"]


def test_a_folder_of_parts_is_used_as_it_stands():
    noise("set/seg_train/seg_train", 30)
    noise("set/seg_test/seg_test", 8)
    noise("set/seg_pred/seg_pred", 5, ["."])
    assert sides("set") == (30, 8)
    noise("set/val", 6)
    assert sides("set") == (30, 6)
    assert sides("set --validation 0.5") == (15, 15)
    for line, count in [("info", 30), ("evaluate m.cnn", 8), ("evaluate m.cnn --part val", 6)]:
        assert json.loads(run(f"{line} set --json").stdout)["samples"] == count


def test_a_test_part_without_labels_is_left_alone():
    noise("set/train", 30)
    noise("set/test", 8, ["unknown"])
    assert sides("set") == (24, 6)


def test_a_class_called_train_is_not_trained_on_alone():
    noise("set/train", 30, ["steam", "diesel"])
    noise("set/car", 8, ["."])
    assert "car, train" in run("train set -o m.cnn", 1).stderr


def test_counts_are_regressed_on_and_that_is_said():
    np.savez("a.npz", x=np.random.default_rng(0).random((90, 4, 4)), y=np.arange(90) // 2 * 3)
    result = run("train a.npz -o m.cnn --epochs 1 --json")
    assert json.loads(result.stdout)["task"] == "regress"
    assert "--classify" in result.stderr


def test_a_roboflow_export():
    for part, count in ("train", 12), ("valid", 4), ("test", 2):
        noise(f"set/{part}", count, ["."])
        rows = [f"{at}.png, {at % 2}, {1 - at % 2}\n" for at in range(count)]
        Path(f"set/{part}/_classes.csv").write_text("".join(["filename, cat, dog\n", *rows]))
    assert sides("set") == (12, 4)


def test_copies_of_training_images_do_not_open_the_gate():
    noise("train", 20)
    shutil.copytree("train", "held")
    line = "train train -o m.cnn --validation held --min-accuracy 0.9"
    assert "20 of its 20 samples are copies" in run(line, 1).stderr
    assert not Path("m.cnn").exists()
    noise("more", 30)
    for name in "ab":
        shutil.copytree(f"more/{name}", f"held/{name}/more{name}")
    assert sides("train --validation held --min-accuracy 0") == (20, 30)


def test_what_is_left_out_or_contradictory_is_said():
    noise("scans", 6)
    Path("scans/a/1.dcm").write_bytes(b"x")
    shutil.copy("scans/a/0.png", "scans/b/copy.png")
    for line in "train -o m.cnn --epochs 1 -q", "info":
        said = run(f"{line} scans").output
        assert "1 .dcm" in said
        assert "copy.png is 'b'" in said
    assert "1 .dcm" in run("predict m.cnn scans -q").stderr


def test_an_encoding_and_an_ignored_column():
    text = "sample_id,v0,v1,v2,v3,label\n8,1,2,3,4,café\n9,4,3,2,1,thé\n"
    Path("a.csv").write_text(text, "cp1252")
    assert '--encoding "cp1252"' in run("train a.csv -o m.cnn", 1).stderr
    said = run("train a.csv -o m.cnn --epochs 1 --encoding cp1252").stderr
    assert "ignoring the columns sample_id" in said
    assert json.loads(run("info m.cnn --json").stdout)["classes"] == ["café", "thé"]
