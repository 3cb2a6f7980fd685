"""The figures by epoch, for pandas, in a log and in JSON."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

from cnnrs import History
from cnnrs.cli import main
from cnnrs.cli.epochs import EpochLog

HISTORY = History(loss=[0.5, 0.25, 0.125], rate=[1.0, 2.0, 3.0], batch_loss=[1.0] * 12)


def train(*words):
    return CliRunner().invoke(main, ["train", *map(str, words), "--epochs", "2"])


def test_pandas_takes_a_history():
    table = pytest.importorskip("pandas").DataFrame(HISTORY)
    assert table.to_dict("list") == {"epoch": [1, 2, 3], "loss": HISTORY.loss, "rate": HISTORY.rate}
    assert HISTORY[-1] == {"epoch": 3, "loss": 0.125, "rate": 3.0}


def test_the_log_and_the_json_have_every_epoch(sample_files, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("from an earlier run\n")
    result = train(sample_files / "images", "-o", tmp_path / "m.cnn", "--log", log, "--json")
    rows = csv.DictReader(log.read_text().splitlines())
    epochs = [{name: float(cell) for name, cell in row.items()} for row in rows]
    assert epochs == json.loads(result.stdout)["history"]
    assert [epoch["epoch"] for epoch in epochs[:2]] == [1, 2]
    assert {"loss", "validation_accuracy", "seconds"} <= epochs[0].keys()


def test_a_resumed_run_logs_its_earlier_epochs(tmp_path):
    EpochLog(tmp_path / "log.csv", shows_bar=True)(None, HISTORY)
    assert (tmp_path / "log.csv").read_text().split()[1:] == [
        "1,0.5,1.0",
        "2,0.25,2.0",
        "3,0.125,3.0",
    ]


def test_the_log_never_replaces_the_data(tmp_path):
    (data := tmp_path / "data.csv").write_text("label,a,b\n0,1,2\n1,3,4\n")
    assert "one of the inputs" in train(data, "-o", tmp_path / "m.cnn", "--log", data).stderr


def test_training_can_go_without_the_scale_check(tmp_path):
    images = np.random.default_rng(0).random((30, 6, 6))
    for name, scale in [("train", 1), ("other", 255)]:
        np.savez(tmp_path / name, x=images * scale, y=np.arange(30) % 2)
    words = tmp_path / "train.npz", "-o", tmp_path / "m.cnn", "--validation", tmp_path / "other.npz"
    assert "--no-check-scale" in train(*words).stderr
    assert train(*words, "--no-check-scale").exit_code == 0


def test_the_line_of_an_epoch_fits_in_80_columns():
    scores = {"accuracy": [0.9812], "validation_accuracy": [0.9734], "validation_loss": [0.0876]}
    history = History(loss=[0.0625], rate=[0.01], seconds=[1.5], **scores)
    history.validation_balanced_accuracy = [0.97]
    assert history.line() == "loss 0.0625  acc 98.12%  val loss 0.0876  val acc 97.34%  1.50 s"
    history.loss, history.validation_iou, history.seconds = [123456.0], [0.8], [4000.0]
    assert history.line() == "loss 123456.0000  acc 98.12%  val loss 0.0876  val IoU 0.800"
    assert (
        History(loss=[1], rate=[0.01], seconds=[2]).line() == "loss 1.0000  2.00 s  rate 1.00e-02"
    )


def test_a_slice_is_a_list_of_epochs():
    assert HISTORY[-2:] == [HISTORY[1], HISTORY[2]]
