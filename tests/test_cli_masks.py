"""The commands and pictures of models that segment or restore."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image
from test_data_masks import COLOURS, discs, paletted, save

from cnnrs import CNN, Dataset, Layer, LayerBuilder, optim, predictions
from cnnrs.cli import main

SHADES = np.array([[20, 20, 20], [220, 60, 60], [60, 220, 60]], np.uint8)
TRUTH = [discs(numbers, at) for at, numbers in enumerate([[1, 2, 2], [1, 1, 2], [1, 2], [2]])]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for at, mask in enumerate(TRUTH):
        save(f"set/images/{at}.png", SHADES[mask])
        save(f"set/masks/{at}.png", paletted(mask))


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def by_colour(data, last, path="m.cnn", epochs=60):
    """Train a network that looks at one pixel, which is all that these images need."""
    builder = LayerBuilder(Layer.buildInputLayer(32, channels=data.pairs.images[0].shape[2]))
    builder.addLayer(last)
    cnn = CNN(builder, 4, optimizer=optim.Adam(0.1), seed=0, threads=1)
    cnn.train(data, epochs, patches=8)
    cnn.saveModel(path)
    return cnn


def segmenter(**reading):
    data = Dataset.load("set", **reading)
    return by_colour(data, Layer.buildPixelOutputLayer(len(data.pairs.classes)))


def read(path):
    return np.array(Image.open(path))


@pytest.mark.parametrize(
    "form",
    [
        paletted,
        lambda m: COLOURS[m],
        lambda m: np.uint16([0, 300, 7])[m],
        lambda m: (m == 1) * np.uint8(255),
    ],
)
def test_masks_are_written_as_they_were_read(form):
    for at, mask in enumerate(TRUTH):
        save(f"set/masks/{at}.png", form(mask))
    segmenter()
    save("new/deep/a.jpg", SHADES[TRUTH[0]][:37, :51])
    run("predict m.cnn set new -o out")
    assert read("out/deep/a.png").shape[:2] == (37, 51)
    for at in range(len(TRUTH)):
        written, given = Image.open(f"out/{at}.png"), Image.open(f"set/masks/{at}.png")
        assert written.mode == given.mode
        np.testing.assert_array_equal(written, given)


def test_overlays_and_objects():
    pytest.importorskip("skimage")
    segmenter()
    done = json.loads(run("predict m.cnn set -o out/ --overlay --objects o.csv --json").stdout)
    assert [one["objects"] for one in done] == [3, 3, 2, 1]
    with Path("o.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    rows, columns = np.nonzero(TRUTH[3])
    assert (Path(last["file"]).name, last["class"], int(last["area"])) == ("3.png", "2", len(rows))
    assert (float(last["x"]), float(last["y"])) == pytest.approx(
        (columns.mean(), rows.mean()), abs=0.01
    )
    overlay = read(done[3]["overlay"])
    assert overlay[rows[0], columns[0]].tolist() == COLOURS[2].tolist()
    assert (overlay[TRUTH[3] == 0] == 20).all()


def test_no_file_is_lost():
    segmenter()
    shutil.copy("set/images/0.png", "0.tif")
    save("0_overlay.png", SHADES[TRUTH[0]])
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for arguments, words in [
        ("set/images -o set/images", "one of the inputs"),
        ("set/images -o set/masks", "not an earlier prediction"),
        ("set/images 0.tif -o out", "would both be written"),
        ("0.tif 0_overlay.png -o out --overlay", "would both be written"),
        ("set/images -o one.png", "there are 4 inputs"),
        ("0.tif -o mask.jpg", "cannot hold"),
        ("0.tif -o mask.csv", "cannot hold"),
        ("0.tif --objects m.cnn", "inputs"),
    ]:
        assert words in run(f"predict m.cnn {arguments}", 1).stderr
    assert "-o" in run("predict m.cnn 0.tif", 2).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_second_run_replaces_the_first_and_does_not_read_it():
    cnn = segmenter()
    Path("set/images/broken.png").write_bytes(b"no image")
    with pytest.raises(ValueError, match=r"broken\.png"):
        predictions.save(cnn, "set/images", "set/images/out")
    for _ in range(2):
        assert "4 masks" in run("predict m.cnn set/images -o set/images/out --skip-broken").stderr


def test_evaluate_matches_classes_and_judges_by_iou():
    segmenter()
    save("test/images/a.png", SHADES[TRUTH[3]])
    save("test/masks/a_mask.png", COLOURS[TRUTH[3]])
    result = json.loads(run("evaluate m.cnn test --json --min-iou 0.99").stdout)
    assert [(row["label"], row["dice"]) for row in result["classes"]] == [(0, 1), (1, 0), (2, 1)]
    save("test/masks/a_mask.png", COLOURS[np.roll(TRUTH[3], 3, 0)])
    assert "IoU of 0." in run("evaluate m.cnn test --min-iou 0.99", 3).stderr
    assert "--min-iou" in run("evaluate m.cnn test --min-accuracy 0.5", 1).stderr


def test_a_fourth_channel_is_kept_for_a_model_that_learned_from_it():
    for at, mask in enumerate(TRUTH):
        save(f"set/images/{at}.png", np.dstack([SHADES[0 * mask], SHADES[mask, 0]]))
        save(f"set/masks/{at}.png", mask == 1)
    segmenter(channels=4)
    run("evaluate m.cnn set --min-iou 0.99")
    run("predict m.cnn set/images/0.png -o mask.png")
    np.testing.assert_array_equal(read("mask.png"), (TRUTH[0] == 1) * 255)


def test_the_worst_image_comes_first():
    plot = pytest.importorskip("cnnrs.plot", exc_type=ImportError)
    cnn = segmenter()
    save("set/masks/2.png", paletted(TRUTH[2][::-1].copy()))
    data = Dataset.load("set")
    for figure in (plot.overlays(cnn, data, 2), plot.mistakes(cnn, data, 2)):
        assert figure.axes[0].texts[1].get_text() == "2.png"
    assert len(plot.samples(data).axes[0].images) == 8
    assert len(plot.feature_maps(cnn, data, 1).axes[0].images) == 3
    run("evaluate m.cnn set --report r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert page.index("2.png") < page.index("0.png")
    assert "Dice, pooled" in page


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 100), (np.float32, 0.01)])
def test_restored_images_have_the_inputs_size_and_the_targets_type(dtype, scale):
    Path("clean").mkdir()
    for at, mask in enumerate(TRUTH):
        tifffile.imwrite(f"clean/{at}.tif", (SHADES[mask, 1].astype(float) * scale).astype(dtype))
    by_colour(Dataset.load("set", targets="clean"), Layer.buildConvLayer(1, 1, activation="linear"))
    save("large.png", SHADES[np.tile(TRUTH[0], (3, 2))])
    run("predict m.cnn large.png -o clean.tif")
    restored = tifffile.imread("clean.tif")
    assert restored.dtype == dtype
    np.testing.assert_allclose(restored / scale, read("large.png")[..., 1], atol=3)
    run("predict m.cnn large.png -o out")
    assert Path("out/large.tif" if dtype == np.float32 else "out/large.png").exists()
    assert "PSNR of" in run("evaluate m.cnn set --targets clean --min-psnr 500", 3).stderr


def test_a_denoiser_of_plain_arrays_writes_images_too():
    images = np.array([SHADES[mask, 1] for mask in TRUTH])
    builder = LayerBuilder(Layer.buildInputLayer((48, 64)))
    builder.addLayer(Layer.buildConvLayer(1, 1, activation="linear"))
    cnn = CNN(builder, 4, optimizer=optim.Adam(0.1), seed=0, threads=1)
    cnn.train(Dataset(images, images), 120)
    cnn.saveModel("m.cnn")
    save("large.png", large := np.tile(images[0], (3, 2)))
    run("predict m.cnn large.png -o clean.png")
    np.testing.assert_allclose(read("clean.png").astype(int), large, atol=3)
    assert "-o" in run("predict m.cnn large.png", 2).stderr
    assert len(run("predict m.cnn set/images/0.png").stdout.splitlines()) == 2


def test_train_takes_parts_and_scribbles():
    for at, mask in enumerate(TRUTH):
        scribbles = np.where(np.indices(mask.shape)[0] % 8 == 0, mask, 9).astype(np.uint8)
        part = "train" if at < 3 else "val"
        save(f"parts/images/{part}/{at}.png", SHADES[mask])
        save(f"parts/labels/{part}/{at}.png", scribbles)
    facts = run("info parts --ignore 9").stdout
    assert "3 samples of 48 × 64 × 3" in facts
    assert "87.50% of the pixels are not labelled" in facts
    line = "train parts -o m.cnn --ignore 9 --epochs 1 --threads 1 --json"
    result = json.loads(run(line).stdout)
    assert (result["training_samples"], result["validation"]["samples"]) == (3, 1)
    assert (
        json.loads(run("evaluate m.cnn parts --json").stdout)["classes"]
        == result["validation"]["classes"]
    )
    assert "segments images" in run("info m.cnn").stdout
