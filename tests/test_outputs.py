"""No output replaces an input, and users' text stays text."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from toys import DATA, IMAGES, LABELS, plain, trained

from cnnrs import CNN, Dataset, datasets

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("photos").mkdir()
    for at, name in enumerate(["a.png", "b.PNG", "bare", "photos/bare"]):
        Image.fromarray(IMAGES[at]).save(name, "png")
    rows = np.column_stack([IMAGES.reshape(60, -1), LABELS])
    np.savetxt("rows.csv", rows, "%d", ",")
    np.save("x.npy", IMAGES)
    np.save("y.npy", LABELS)
    Path("list.csv").write_text("file,label\na.png,0\nb.PNG,1\nbare,2\n")


def contents():
    paths = [*Path().iterdir(), *Path("photos").iterdir()]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def spellings(name):
    Path("soft").symlink_to(name)
    Path("here").symlink_to(".")
    os.link(name, "hard")
    return [name, f"photos/../{name}", f"~/{name}", f"here/{name}", "soft", "hard"]


def report(cnn, data, path):
    pytest.importorskip("cnnrs.plot").report(cnn, data, path)


def to_onnx(cnn, data, path):
    pytest.importorskip("onnx")
    cnn.train(data, 1)
    cnn.to_onnx(path)


WRITERS = {
    "predict": lambda cnn, data, path: cnn.predict(data, path),
    "checkpoint": lambda cnn, data, path: cnn.train(data, 1, checkpoint=path),
    "validation": lambda cnn, data, path: cnn.train(DATA, 1, validation=data, checkpoint=path),
    "saveModel": lambda cnn, data, path: (cnn.train(data, 1), cnn.saveModel(path)),
    "to_onnx": to_onnx,
    "report": report,
}
READERS = {
    "rows.csv": lambda: Dataset.load("rows.csv", label_index="last").split(0.2)[0],
    "list.csv": lambda: Dataset.load("list.csv", file_column="file"),
    "x.npy": lambda: Dataset.load("x.npy")[:30],
    "y.npy": lambda: Dataset.load("x.npy"),
}


@pytest.mark.filterwarnings("ignore:training ended with one class")
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("name", READERS)
def test_no_output_replaces_its_data_by_any_name(name, write):
    cnn, data, names = trained(), READERS[name](), spellings(name)
    before = contents()
    for path in names:
        with pytest.raises(ValueError, match="one of the inputs"):
            write(cnn, data, path)
    assert contents() == before


@pytest.mark.parametrize(
    ("source", "path", "words"),
    [
        (lambda: "a.png", "b.PNG", "an image"),
        (lambda: "a.png", "mistyped.png", "an image"),
        (lambda: "a.png", "bare", "not text"),
        (lambda: Path().glob("ba*"), "bare", "one of the inputs"),
        (lambda: "photos", "photos/bare", "one of the inputs"),
        (lambda: np.load("x.npy"), "x.npy", "not text"),
    ],
)
def test_predictions_replace_no_image_or_array(source, path, words):
    before = contents()
    with pytest.raises(ValueError, match=words):
        trained().predict(source(), path)
    assert contents() == before


def test_a_mapped_array_and_a_known_data_set_know_their_files():
    with pytest.raises(ValueError, match="one of the inputs"):
        plain().train(Dataset(np.load("x.npy", "r")[:30], LABELS[:30]), 1, checkpoint="x.npy")
    assert [file.name[:10] for file in datasets.mnist_sample()[1].sources] == [
        "t10k-image",
        "t10k-label",
    ]


def test_only_a_model_replaces_a_model_s_own_file():
    (saved := trained()).saveModel("m.cnn")
    for cnn in (saved, CNN.loadModel("m.cnn")):
        with pytest.raises(ValueError, match="one of the inputs"):
            cnn.predict(DATA, "m.cnn")
        cnn.train(DATA, 1, checkpoint="m.cnn")
        cnn.saveModel("m.cnn")


def test_earlier_predictions_are_replaced():
    for count in (5, 2):
        trained().predict(DATA[:count], "out.csv")
    assert Path("out.csv").read_bytes() == b"0\n1\n"


def test_a_label_is_one_cell_whatever_it_holds():
    names = np.array(["a\r=1+1", 'b\r\n"c",', "\r@d"])
    trained(names[LABELS]).predict(DATA[:3], "out.csv")
    with Path("out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [[names[0]], [names[1]], ["'\r@d"]]


def test_a_table_spells_out_control_codes():
    data = Dataset(IMAGES, np.array(["\x1b[2Ja", "b\x9b\u202e", "猫\u3000c"])[LABELS])
    result = trained(data.labels).evaluate(data)
    for text in (repr(result), result._repr_html_()):
        assert all(name in text for name in (r"\x1b[2Ja", r"b\x9b\u202e", "猫\u3000c"))


def test_an_error_spells_out_the_control_codes_in_a_name():
    Path("photos/\x1b[2J.png").write_bytes(b"junk")
    for read in (Dataset.load, trained().predict):
        with pytest.raises(ValueError, match=r"photos/\\x1b\[2J\.png"):
            read("photos")
