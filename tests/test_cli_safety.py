"""The commands lose no work, hold little memory, and give the terminal no orders."""

import csv
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from toys import IMAGES, LABELS, trained

from cnnrs import CNN, Layer, datasets
from cnnrs.cli import main

COMMAND = [sys.executable, "-m", "cnnrs"]
TRAIN = "train data.npz -o m.cnn --epochs 6"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=IMAGES, y=LABELS)


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def names():
    return sorted(path.name for path in Path().iterdir())


@pytest.fixture
def stopped(monkeypatch):
    """What a run printed that had Ctrl-C after its third epoch."""

    def interrupt(_, history):
        if len(history) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["cnnrs.cli.train"], "EpochLog", lambda *_: interrupt)
        return run(f"{TRAIN} --quiet", 130).stderr


def test_a_stopped_run_goes_on_to_the_same_file(stopped):
    assert "m.cnn.checkpoint. To continue, add --resume" in stopped
    assert names() == ["data.npz", "m.cnn.checkpoint"]
    lines = run(f"{TRAIN} --resume").stderr.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("epoch")] == ["4", "5", "6"]
    resumed = Path("m.cnn").read_bytes()
    assert names() == ["data.npz", "m.cnn"]
    assert "no m.cnn.checkpoint to resume from" in run(f"{TRAIN} --resume").stderr
    assert Path("m.cnn").read_bytes() == resumed


@pytest.mark.parametrize("option", ["--seed 1", "--rate 0.1", "--balance"])
def test_another_run_s_checkpoint_is_refused_and_kept(stopped, option):
    before = Path("m.cnn.checkpoint").read_bytes()
    assert "leave out --resume" in run(f"{TRAIN} --resume {option}", 1).stderr
    assert Path("m.cnn.checkpoint").read_bytes() == before


def test_a_forgotten_resume_sets_the_checkpoint_aside_until_a_run_ends(stopped):
    before = Path("m.cnn.checkpoint").read_bytes()
    assert "m.cnn.checkpoint.old" in run(f"{TRAIN} --quiet --rate 1e30", 1).stderr
    assert Path("m.cnn.checkpoint.old").read_bytes() == before
    run(TRAIN)
    assert names() == ["data.npz", "m.cnn"]


def test_the_checkpoint_takes_no_other_file_s_place():
    Path("m.cnn.checkpoint").write_text("notes")
    assert "in the way" in run(TRAIN, 1).stderr
    assert Path("m.cnn.checkpoint").read_text() == "notes"
    assert "the same path" in run(f"{TRAIN} --report m.cnn.checkpoint", 1).stderr


@posix
def test_a_device_gets_no_checkpoint():
    assert "checkpoint" not in run(f"train data.npz -o {os.devnull} --epochs 1").stderr


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_killed_run_leaves_a_checkpoint(name):
    line = [*COMMAND, *TRAIN.split()[:-1], "100000"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        next(text for text in process.stderr if text.startswith("epoch"))
        process.send_signal(getattr(signal, name))
    assert CNN.loadModel("m.cnn.checkpoint").classes == [0, 1, 2]
    assert not Path("m.cnn").exists()


@posix
def test_names_give_the_terminal_no_orders():
    import pty

    order = "\x1b]0;title\x07\x9b2J\r"
    classes = np.array([f"{order}a", "b", "c"])
    trained(classes[LABELS]).saveModel("m.cnn")
    for at, name in enumerate(classes):
        Path("in", name).mkdir(parents=True)
        Image.fromarray(IMAGES[at]).save(f"in/{name}/{order}.png")
    Path(f"in/b/bad{order}.png").write_bytes(b"junk")
    for line in [
        ["info", "m.cnn"],
        ["info", "in"],
        ["predict", "m.cnn", "in"],
        ["predict", "m.cnn", "in", "--skip-broken", "--probabilities"],
        ["evaluate", "m.cnn", "in", "--skip-broken"],
        ["train", "in", "-o", order, "--skip-broken", "--epochs", "1"],
        ["export", "m.cnn", "a.onnx", order],
    ]:
        ours, theirs = pty.openpty()
        with subprocess.Popen([*COMMAND, *line], stdout=theirs, stderr=theirs):
            os.close(theirs)
            shown = b"".join(iter(lambda ours=ours: read(ours), b"")).decode()
        os.close(ours)
        assert r"\x1b]0;title\x07\x9b2J\r" in shown, line
        assert not {"\x1b", "\x07", "\x9b"} & set(shown), line
    run("predict m.cnn in --skip-broken -o out.csv")
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        assert [Path(row["file"]).is_file() for row in csv.DictReader(file)] == [True] * 3


def read(terminal):
    try:
        return os.read(terminal, 4096)
    except OSError:
        return b""


def peak_bytes(line):
    tracemalloc.start()
    try:
        run(line)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_classes_are_predicted_in_pieces():
    count = 4000
    images = np.random.default_rng(0).integers(0, 255, (count, 4, 4), np.uint8)
    np.savez("many.npz", x=images)
    cnn = CNN([Layer.buildInputLayer(4, normalize=255), Layer.buildOutputLayer(count)], seed=0)
    cnn.saveModel("m.cnn")
    assert peak_bytes("predict m.cnn many.npz -o out.csv") < 2 * count * count
    table = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(table[:, 1], cnn.predict(images))
    np.testing.assert_allclose(table[-99:, 2], cnn.predict_proba(images[-99:]).max(1), atol=1e-6)


@pytest.mark.parametrize("counts", [{1: 400, 0: 20}, {1: 150, 0: 150, 8: 5}])
def test_a_rare_class_does_not_swamp_the_others(counts):
    train, test = datasets.mnist_sample()
    rows = [np.flatnonzero(train.labels == digit)[:count] for digit, count in counts.items()]
    for name, part in [
        ("a", train[np.concatenate(rows)]),
        ("b", test[np.isin(test.labels, [*counts])]),
    ]:
        np.savez(name, x=part.images, y=part.labels)
    assert json.loads(run("train a.npz -o m.cnn --epochs 12 --json").stdout)["balance"]
    result = json.loads(run("evaluate m.cnn b.npz --json").stdout)
    assert all(row["recall"] > 0.95 for row in result["classes"] if row["label"] != 8)


def test_balance_is_advised_only_where_it_would_change_something():
    np.savez("blank.npz", x=np.zeros((60, 8, 8)), y=np.arange(60) // 50)
    np.savez("equal.npz", x=np.zeros((60, 8, 8)), y=np.arange(60) // 30)
    for line, advised in [
        ("blank.npz", False),
        ("blank.npz --no-balance", True),
        ("equal.npz", False),
    ]:
        warning = run(f"train {line} -o m.cnn --epochs 12 --quiet").stderr
        assert "predicted for everything" in warning
        assert ("--balance" in warning) == advised
