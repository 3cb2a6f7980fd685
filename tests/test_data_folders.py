"""Folders of images."""

import json

import numpy as np
import pytest
from PIL import Image
from shaded import fill, shades

from cnnrs import Dataset
from cnnrs.data import Preparation, list_images, prepare_images


def test_classes_in_natural_order_without_clutter(tmp_path):
    images = {"2/a2.png": 1, "2/a10.JPG": 2, "2/more/b": 3, "10/a.png": 4}
    clutter = {".hidden/a.png": 9, "__MACOSX/2/a.png": 9, "2/._a2.png": b"x", "2/Thumbs.db": b"x"}
    clutter |= {"2/.ipynb_checkpoints/a.png": 9, "notes/read me.txt": b"x", "10/README": b"x"}
    data = Dataset.load(fill(tmp_path, images | clutter | {"preview.png": 9}))
    assert (data.images.shape, data.images.dtype) == ((4, 4, 6, 1), np.uint8)
    assert (shades(data), data.labels.tolist()) == ([1, 2, 3, 4], [2, 2, 2, 10])
    assert data.paths == [tmp_path / name for name in images]
    assert data[[3]].paths == [tmp_path / "10/a.png"]
    assert [entry["path"] for entry in data.describe()["skipped"]] == [
        str(tmp_path / "preview.png")
    ]


def test_a_folder_without_classes(tmp_path):
    data = Dataset.load(fill(tmp_path, {"10.png": 10, "9.png": 9}))
    assert (shades(data), data.labels, data.paths) == ([9, 10], None, list_images(tmp_path))
    np.testing.assert_array_equal(prepare_images(tmp_path, data.preparation), data.images)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_many_small_files_come_out_as_from_pillow(tmp_path, suffix):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 8, 9, 3), np.uint8)
    for number, image in enumerate(map(Image.fromarray, pixels)):
        odd = {7: image.convert("L"), 50: image.resize((5, 5))}
        odd.get(number, image).save(tmp_path / f"{number}.{suffix}")
    data = Dataset.load(tmp_path)
    images = [Image.open(path).convert("RGB") for path in data.paths]
    expected = [image.resize((9, 8), Image.Resampling.BILINEAR) for image in images]
    np.testing.assert_array_equal(data.images, expected)
    assert [size["count"] for size in data.describe()["original_sizes"]] == [199, 1]


def test_a_link_back_up_is_not_followed(tmp_path):
    (fill(tmp_path, {"cat/a.png": 1}) / "cat/loop").symlink_to(tmp_path)
    assert Dataset.load(tmp_path).labels.tolist() == ["cat"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/cat/a.png", "test/cat/a.png"], "parts of a data set"),
        (["pets/cat/a.png", "pets/dog/a.png"], "only the folder 'pets'"),
        (["a.png", "b.png", "thumbs/a.png"], "2 images of no class"),
        (["07/a.png", "7/a.png"], "same label"),
        ([], "no images"),
    ],
)
def test_folders_that_are_not_classes(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        Dataset.load(fill(tmp_path, dict.fromkeys(names, 1)))


def test_sizes(tmp_path):
    sizes = [(400, 100), (400, 100), (30, 50)]
    fill(tmp_path, {f"{n}.png": np.zeros(size, np.uint8) for n, size in enumerate(sizes)})
    data = Dataset.load(tmp_path)
    assert data.images.shape == (3, 256, 64, 1)
    assert json.loads(json.dumps(data.describe()))["original_sizes"] == [
        {"height": 400, "width": 100, "count": 2},
        {"height": 30, "width": 50, "count": 1},
    ]
    assert Dataset.load(tmp_path, size=(5, 7), channels=3).images.shape == (3, 5, 7, 3)
    assert Dataset.load(tmp_path, prepare="digit").preparation == Preparation(28, 28, style="digit")


def test_one_deep_file_and_one_in_colour_set_the_scale_of_all(tmp_path):
    files = {f"{n}.png": n for n in range(100)}
    files["53.png"] = np.full((4, 6), 1000, np.uint16)
    files["97.png"] = np.full((4, 6, 3), (1, 2, 3), np.uint8)
    expected = np.repeat(np.arange(100)[:, None] * 257, 3, axis=1)
    expected[53], expected[97] = 1000, (257, 514, 771)
    data = Dataset.load(fill(tmp_path, files))
    assert data.preparation == Preparation(4, 6, 3, 65535)
    np.testing.assert_array_equal(data.images[:, 0, 0], expected)
    assert Dataset.load(tmp_path, channels=1).preparation.channels == 1


def test_floats_keep_their_values_and_mix_only_as_fractions(tmp_path):
    fill(tmp_path, {"a.tif": np.full((4, 6), 0.25, np.float32), "b.tif": np.int32([[-900]])})
    assert shades(Dataset.load(tmp_path)) == [0.25, -900]
    with pytest.raises(ValueError, match=r"b\.tif: .*white is unknown"):
        Dataset.load(fill(tmp_path, {"c.png": 255}))
    assert shades(Dataset.load(tmp_path, skip_broken=True)) == [0.25, 1]


def test_broken_images_are_all_named_or_skipped(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (4, 6), np.uint8)
    cut = (fill(tmp_path, {"a/1.png": noise}) / "a/1.png").read_bytes()[:55]
    fill(tmp_path, {"a/1.png": cut, "a/2.png": 2, "b/3.jpg": b"", "b/4.png": 4, "b/5.heic": b"x"})
    with pytest.raises(ValueError, match=r"(?s)3 of 5 .*skip_broken.*1\.png.*3\.jpg.*5\.heic"):
        Dataset.load(tmp_path)
    data = Dataset.load(tmp_path, skip_broken=True)
    assert (shades(data), data.labels.tolist()) == ([2, 4], ["a", "b"])
    assert [path.name for path in data.paths] == ["2.png", "4.png"]
    assert len(data.describe()["skipped"]) == 3
    assert "3 files skipped" in repr(data)


def test_prepared_as(tmp_path):
    data = Dataset.load(fill(tmp_path, {"a/1.png": 1, "b/2.png": 2, "b/3.png": 3}))
    assert data.prepared_as(Preparation(4, 6)) is data
    again = data[[2, 0]].prepared_as(other := Preparation(2, 2, 3, 65535))
    assert (again.images.shape, shades(again)) == ((2, 2, 2, 3), [771, 257])
    assert (again.labels.tolist(), again.preparation) == (["b", "a"], other)
    assert shades(Dataset.load(tmp_path, prepare=other)) == [257, 514, 771]
    arrays = Dataset(data.images)
    assert arrays.prepared_as(other) is arrays


def test_other_files_are_counted_by_suffix(tmp_path):
    others = ["a/1.dcm", "a/more/2.DCM", "b/1.nii.gz", "b/IM0001", "b/1.2.840.7", "docs/a.md"]
    fill(tmp_path, {"a/1.png": 1, "b/1.png": 2} | dict.fromkeys([*others, "a/Thumbs.db"], b"x"))
    for options in {}, {"label_index": -1}:
        counts = Dataset.load(tmp_path, **options)[:1].describe()["passed_over"]
        assert counts == {".dcm": 2, "": 2, ".nii.gz": 1, ".md": 1}
    with pytest.raises(ValueError, match=r"no images in this folder, only 1 \.dcm"):
        Dataset.load(tmp_path / "a/more")


def test_a_class_that_gives_no_image_is_named(tmp_path):
    fill(tmp_path, {"a/1.png": 1, "b/1.png": 2, "scans/1/1.dcm": b"x"})
    (tmp_path / "empty").mkdir()
    for name in "healed", "v1.2":
        (tmp_path / name).symlink_to(tmp_path / "unmounted")
    with pytest.raises(ValueError, match=r"(?s)empty: .*healed: a link.*scans: .*1 \.dcm.*v1\.2"):
        Dataset.load(tmp_path)
    data = Dataset.load(tmp_path, skip_broken=True)
    assert (data.labels.tolist(), len(data.describe()["skipped"])) == (["a", "b"], 4)


def test_a_dead_link_inside_a_class_is_reported(tmp_path):
    (fill(tmp_path, {"a/1.png": 1, "b/1.png": 2}) / "a/batch2").symlink_to("unmounted")
    with pytest.raises(ValueError, match="batch2: No such file"):
        Dataset.load(tmp_path)


def tree(folder, outer, inner=("ill", "well")):
    files = [f"{a}/{b}/1.png" for a in outer for b in inner]
    return fill(folder, {name: shade for shade, name in enumerate(files)})


@pytest.mark.parametrize(
    "parts",
    [
        ["train", "test"],
        ["training_set/training_set", "test_set/test_set"],
        ["seg_train", "seg_test", "seg_pred"],
        ["Training", "Testing"],
        ["TrainSet", "val2017", "test1"],
        ["train", "valid", "test", "extra"],
    ],
)
def test_parts_are_never_classes(tmp_path, parts):
    with pytest.raises(ValueError, match=f"parts of a data set.*to train, that is .*{parts[0]},"):
        Dataset.load(tree(tmp_path, parts))
    data = Dataset.load(tmp_path, part="train")
    assert (shades(data), data.labels.tolist()) == ([0, 1], ["ill", "well"])
    assert shades(Dataset.load(tmp_path, part=parts[1].split("/")[0])) == [2, 3]
    with pytest.raises(ValueError, match="no one part is called 'other'"):
        Dataset.load(tmp_path, part="other")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("fold1/a/1 fold1/b/1 fold2/a/1 fold2/b/1", "parts.*the one that you mean"),
        ("lernen/a/1 lernen/b/1 lernen/c/1 prüfen/A/1 prüfen/B/1", "parts.*the one that you mean"),
        ("train/a/1 train/b/1 unlabelled/1", "parts of a data set"),
        ("train_images/1 test_images/1 samples/1", "parts of a data set"),
        ("a/1 b/1 cells/a/1 cells/b/1", "cells holds the same class folders"),
        ("a/1 b/1 backup/old/a/1 backup/old/b/1", "old holds the same class folders"),
    ],
)
def test_other_layouts_that_hold_no_classes(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        Dataset.load(fill(tmp_path, {f"{name}.png": 1 for name in files.split()}))


@pytest.mark.parametrize(
    ("classes", "inner"),
    [
        (["car", "test_tube", "train"], ["."]),
        (["bullet_train", "freight_train"], ["."]),
        (["invalid", "valid"], ["."]),
        (["eat", "go", "run", "see", "test", "train"], ["."]),
        (["n01", "n02"], ["images"]),
        (["cat", "dog"], ["train", "test"]),
        (["1.1", "1.10", "1.2"], ["."]),
        (["007", "7", "V10"], ["."]),
    ],
)
def test_classes_that_only_look_like_something_else(tmp_path, classes, inner):
    described = Dataset.load(tree(tmp_path, classes, inner)).describe()["classes"]
    assert [entry["label"] for entry in described] == classes


def test_numbered_folders_are_classes_however_small(tmp_path):
    assert len(Dataset.load(tree(tmp_path, range(0, 90, 3), ["."])).describe()["classes"]) == 30
