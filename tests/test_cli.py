"""The commands, on the files that users have."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from samples import CELL_COUNTS, write_class_folders, write_rows
from weights import write_weights

from cnnrs import CNN, Layer, datasets, models
from cnnrs.cli import main

COMMAND = [sys.executable, "-m", "cnnrs"]
TRAIN, TEST = datasets.mnist_sample()
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and file names")


@pytest.fixture(autouse=True)
def folder(sample_files, tmp_path, monkeypatch):
    """A scratch folder with the sample files. The image folders are shared, and only to be read."""
    for path in sample_files.iterdir():
        if path.is_dir():
            (tmp_path / path.name).symlink_to(path, target_is_directory=True)
        else:
            shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def answer(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)


def table(line):
    return list(csv.DictReader(io.StringIO(run(line).stdout)))


def test_the_demo_learns_and_needs_no_extra():
    extras = "matplotlib jinja2 scipy pooch onnx sklearn tifffile".split()  # noqa: SIM905
    code = f"import sys; sys.modules.update(dict.fromkeys({extras})); import cnnrs.__main__"
    shown = subprocess.check_output([sys.executable, "-c", code, "demo"], text=True)
    assert float(shown.split("not seen: ")[1].split("%")[0]) > 93
    assert f"predicted {TEST.labels[0]}" in shown
    assert "@@" in shown


def test_a_kaggle_csv_trains_and_gives_a_submission():
    result = run("train train.csv -o digits.cnn --epochs 4")
    assert "images of 28 × 28" in result.stderr
    assert "900 to train on, 100 to validate" in result.stderr
    rows = table("predict digits.cnn test.csv --kaggle")
    assert list(rows[0]) == ["ImageId", "Label"]
    assert [int(row["ImageId"]) for row in rows] == list(range(1, 201))
    assert np.mean([int(row["Label"]) for row in rows] == TEST.labels[:200]) > 0.9


def test_javacnn_files_give_what_kaggle_s_do():
    for name in ("csv", "format"):
        run(f"train train.{name} -o {name}.cnn --epochs 1")
    assert Path("csv.cnn").read_bytes() == Path("format.cnn").read_bytes()
    assert answer("evaluate csv.cnn train.format") == answer("evaluate csv.cnn train.csv")
    assert table("predict csv.cnn train.format")[:9] == table("predict csv.cnn train.csv")[:9]


def test_unequal_sixteen_bit_classes_need_no_option():
    result = answer("train cells -o cells.cnn")
    assert result["balance"]
    assert result["augment"] == {"shift": 2}
    assert result["validation"]["balanced_accuracy"] > 0.9
    rows = table("predict cells.cnn unlabelled --probabilities --embeddings vectors.npy")
    assert [row["label"] for row in rows] == [Path(row["file"]).stem[:-1] for row in rows]
    assert sum(float(rows[0][f"p({kind})"]) for kind in CELL_COUNTS) == pytest.approx(1, abs=1e-5)
    expected = CNN.loadModel("cells.cnn").forward([row["file"] for row in rows], -2)
    np.testing.assert_array_equal(np.load("vectors.npy"), expected)


def test_options_override_the_choices():
    result = answer(
        "train cells -o a.cnn --epochs 1 --batch-size 7 --rate 0.02 --size 20x24 --no-balance "
        "--flip both --shift 1 --network lenet5 --validation 0.5"
    )
    assert (result["epochs"], result["batch_size"], result["input"]) == (1, 7, [20, 24, 1])
    assert (result["balance"], result["validation_samples"]) == (False, 75)
    assert result["optimizer"]["rate"]["peak"] == 0.02
    assert result["augment"] == {"shift": 1, "flip_horizontal": True, "flip_vertical": True}
    assert CNN.loadModel("a.cnn").state_dict()["1.weight"].shape == (6, 1, 5, 5)


@pytest.mark.parametrize("data", ["images", "train.format"])
@pytest.mark.parametrize("other", ["test_images", "train.format"])
def test_validation_may_be_other_data_of_any_kind(data, other):
    result = answer(f"train {data} -o a.cnn --epochs 1 --network lenet5 --validation {other}")
    assert result["validation"] == answer(f"evaluate a.cnn {other}")


def test_a_file_with_two_parts_is_judged_on_its_test_part():
    parts = {"x_train": TRAIN.images[:70], "y_train": TRAIN.labels[:70]}
    np.savez("both.npz", **parts, x_test=TEST.images[:30], y_test=TEST.labels[:30])
    result = answer("train both.npz -o a.cnn --epochs 1 --validation both.npz")
    assert (result["training_samples"], result["validation_samples"]) == (70, 30)
    assert answer("evaluate a.cnn both.npz")["samples"] == 30
    assert answer("evaluate a.cnn both.npz --part train")["samples"] == 70


def test_measurements_are_regressed_on():
    images = TRAIN.images[:300, ::2, ::2]
    np.savez("ink.npz", x=images, y=(ink := 1000 + images.mean(axis=(1, 2))))
    assert answer("train ink.npz -o ink.cnn --epochs 20")["validation"]["r2"] > 0.8
    values = [float(row["value"]) for row in table("predict ink.cnn ink.npz")]
    assert np.abs(values - ink).mean() < 0.3 * ink.std()
    assert "for classifiers" in run("evaluate ink.cnn ink.npz --min-accuracy 0.5", 1).stderr


def test_a_model_below_the_accuracy_replaces_nothing():
    before = Path("model.cnn").read_bytes()
    result = answer("train images -o model.cnn --epochs 1 --rate 1e-6 --min-accuracy 0.9", 3)
    assert result["model"] is None
    assert Path("model.cnn").read_bytes() == before
    run("evaluate model.cnn test_images --min-accuracy 0.9")
    assert "below the 100.00%" in run("evaluate model.cnn train.csv --min-accuracy 1", 3).stderr


def test_quiet_leaves_only_the_results():
    result = run("train train.format -o a.cnn --epochs 1 --quiet --json")
    assert result.stderr == ""
    assert json.loads(result.stdout)["model"] == "a.cnn"


def test_a_photo_is_read_as_a_digit_unless_told_otherwise():
    cnn = CNN.loadModel("model.cnn")
    for option, style in [("", "digit"), ("--prepare plain", "plain")]:
        (row,) = answer(f"predict model.cnn photo.jpg {option}")
        expected = cnn.predict_proba("photo.jpg", prepare=style).max()
        assert row["confidence"] == pytest.approx(expected, abs=1e-6)
    assert answer("predict model.cnn photo.jpg")[0]["label"] == 3
    assert run("predict model.cnn test_images").stderr == ""
    mixed = table("predict model.cnn test_images photo.jpg")[:-1]
    assert np.mean([row["label"] == Path(row["file"]).parent.name for row in mixed]) > 0.9


def test_mixed_inputs_keep_their_order():
    rows = table("predict model.cnn test.csv photo.jpg test.format")
    places = [(row["file"], row["row"]) for row in rows[199:202]]
    assert places == [("test.csv", "200"), ("photo.jpg", ""), ("test.format", "1")]


def test_broken_images_are_named_and_can_be_skipped():
    shutil.copytree("test_images", "damaged")
    Path("damaged/0/0.png").write_bytes(b"not an image")
    for line in ("predict model.cnn", "evaluate model.cnn", "train -o a.cnn --epochs 1"):
        failure = run(f"{line} damaged", 1).stderr
        assert "--skip-broken" in failure
        assert "0.png" in failure
        assert "0.png" in run(f"{line} damaged --skip-broken --quiet").stderr
    assert table("predict model.cnn damaged --skip-broken") == [
        row | {"file": row["file"].replace("test_images", "damaged")}
        for row in table("predict model.cnn test_images")
    ]
    assert [Path(file["path"]).name for file in answer("info damaged")["skipped"]] == ["0.png"]


def test_info_tells_models_from_data():
    assert answer("info model.cnn")["classes"] == list(range(10))
    shutil.copy("model.cnn", "renamed.bin")
    assert "conv 5×5" in run("info renamed.bin").stdout
    assert {c["label"]: c["count"] for c in answer("info cells")["classes"]} == CELL_COUNTS
    assert "1,000 samples of 28 × 28 × 1" in run("info train.format").stdout
    assert "no labels" in run("info test.format").stdout


def test_info_lists_only_the_first_of_many_classes():
    layers = [Layer.buildInputLayer(2), Layer.buildOutputLayer(1000, activation="softmax")]
    CNN(layers, classes=range(1000)).saveModel("wide.cnn")
    assert "18, 19, and 980 more" in run("info wide.cnn").stdout
    assert len(answer("info wide.cnn")["classes"]) == 1000


def test_an_export_predicts_the_same():
    onnxruntime = pytest.importorskip("onnxruntime")
    run("export model.cnn model.onnx")
    session, images = onnxruntime.InferenceSession("model.onnx"), TEST.images[:5]
    (outputs,) = session.run(None, {session.get_inputs()[0].name: np.float32(images[:, None])})
    np.testing.assert_allclose(outputs, CNN.loadModel("model.cnn").forward(images), atol=1e-5)


def test_a_pretrained_network_is_fine_tuned():
    start = write_weights(models.resnet18, "w.bin")
    run("train test_images -o a.cnn --pretrained resnet18 --weights w.bin --size 32 --epochs 1")
    cnn = CNN.loadModel("a.cnn")
    assert (cnn.input_shape, len(cnn.classes), cnn.frozen) == ((32, 32, 1), 10, ())
    # Layer 1 enlarges the images.
    np.testing.assert_array_equal(cnn.state_dict()["4.body.0.weight"], start["3.body.0.weight"])


def test_a_saved_model_is_trained_further_in_place():
    CNN.loadModel("model.cnn").saveModel("more.cnn")
    done = run("train test_images -o more.cnn --pretrained more.cnn --epochs 1")
    assert "the saved model" in done.stderr
    assert CNN.loadModel("more.cnn").test(TEST) > 0.8


def test_top_k_ranks_the_classes():
    rows = json.loads(run("predict model.cnn test_images --top-k 3 --probabilities --json").stdout)
    for row in rows:
        shares = sorted((row[f"p({digit})"] for digit in range(10)), reverse=True)
        for rank, share in zip(["", 2, 3], shares, strict=False):
            assert row[f"confidence{rank}"] == row[f"p({row[f'label{rank}']})"] == share
    assert "label4" not in rows[0]


def test_a_ready_network_names_imagenets_classes(monkeypatch):
    write_weights(models.mobilenetv3_small, "w.bin")
    monkeypatch.setattr("cnnrs.interop.timm.Weights.download", lambda _: "w.bin")
    [row] = json.loads(run("predict mobilenetv3_small photo.jpg --top-k 5 --json").stdout)
    names = models.imagenet_classes()
    assert row["label"] == names[models.mobilenetv3_small(pretrained=True).predict("photo.jpg")[0]]
    assert (names[0], names[207], row["label5"] in names) == ("tench", "golden retriever", True)


def test_names_are_not_formulas():
    write_class_folders(Path("=files"), TRAIN.images[:20], ["=1+1", "@b,c"] * 10)
    run("train =files -o a.cnn --epochs 1")
    rows = table("predict a.cnn =files")
    assert {row["label"] for row in rows} <= {"'=1+1", "'@b,c"}
    assert all(row["file"].startswith("'=files") for row in rows)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_need_not_be_utf8():
    Image.fromarray(TEST.images[0]).save(name := os.fsdecode(b"caf\xe9.png"))
    assert b"caf\xe9.png," in run(["predict", "model.cnn", name]).stdout_bytes


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train train.csv -o train.csv", "one of the inputs"),
        ("train images -o train.csv --validation ./train.csv", "one of the inputs"),
        ("train images -o a.cnn --report a.cnn", "the same path"),
        ("train images -o missing/a.cnn", "missing"),
        ("predict model.cnn test.csv -o ./test.csv", "one of the inputs"),
        ("predict model.cnn test.csv --embeddings model.cnn", "one of the inputs"),
        ("predict model.cnn . -o photo.jpg", "is an image"),
        ("evaluate model.cnn x.npy --report y.npy", "one of the inputs"),
        ("export model.cnn model.cnn", "one of the inputs"),
        ("train test.csv -o a.cnn", "has no labels"),
        ("train unlabelled -o a.cnn", "has no labels"),
        ("train both_ends.csv -o a.cnn", "--label-index"),
        ("train train.format -o a.cnn --size 28", "pass --label-index"),
        ("train images -o a.cnn --validation 0 --min-accuracy 0.5", "needs samples to validate"),
        ("evaluate model.cnn cells --no-check-scale", "unknown label 'dividing'"),
        ("evaluate train.csv train.csv", "train.csv"),
        ("predict model.cnn x.npy", "--no-check-scale"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(line, words):
    np.save("x.npy", TEST.images[:9] / 255)
    np.save("y.npy", TEST.labels[:9])
    write_rows("both_ends.csv", TEST.labels[:60], TEST.images[:60], TEST.labels[60:120])
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    result = run(line, 1)
    (message,) = result.stderr.splitlines()
    assert words in message
    assert result.stdout == ""
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@posix
def test_ctrl_c_leaves_the_old_model():
    before = Path("model.cnn").read_bytes()
    line = [*COMMAND, "train", "images", "-o", "model.cnn", "--epochs", "100000"]
    with subprocess.Popen(
        line,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs deaf to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(text for text in process.stderr if text.startswith("epoch"))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().splitlines()[-1] == "Interrupted."
    assert process.returncode == 130
    assert Path("model.cnn").read_bytes() == before


@posix
def test_a_closed_pipe_ends_quietly():
    line = [*COMMAND, "predict", "model.cnn", "test.csv"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
