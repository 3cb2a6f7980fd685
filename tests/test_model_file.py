"""The model file against docs/model-format.md, files of format 1, and files that are damaged."""

import io
import json
import os
import pickle
import re
import stat
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from toys import DATA, IMAGES, LABELS, UNSEEN, bits, modern, plain, trained

from cnnrs import CNN, Augment, Dataset, EarlyStopping, Layer, Preparation, optim
from cnnrs.cli import main

FIXTURES = Path(__file__).parent / "data"


def parse(content):
    """Return a file's envelope and tensors."""
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    envelope = json.loads(header.pop("__metadata__")["cnnrs"])
    return envelope, {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in header.items()
    }


def compose(description, tensors, version=2):
    """Return a file with a right checksum."""
    text, header, data = json.dumps(description), {}, b""
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(tensors.items()):
        values = array.astype("<f4").tobytes()
        sides = struct.pack(f"<{array.ndim}Q", *array.shape)
        checksum = zlib.crc32(name.encode() + sides + values, checksum)
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += values
    envelope = f'{{"format":{version},"checksum":{checksum},"model":{text}}}'
    encoded = json.dumps(header | {"__metadata__": {"cnnrs": envelope}}).encode()
    return struct.pack("<Q", len(encoded)) + encoded + data


def changed(description, change):
    metadata = {key: change.get(key, value) for key, value in description["metadata"].items()}
    others = {key: value for key, value in change.items() if key not in metadata}
    return description | others | {"metadata": metadata}


@pytest.fixture
def path(tmp_path):
    trained().saveModel(tmp_path / "model.cnn")
    return tmp_path / "model.cnn"


@pytest.mark.parametrize("regresses", [False, True])
def test_a_loaded_model_predicts_the_same_bits(regresses, path):
    cnn = modern()
    if regresses:
        cnn = cnn.with_output(Layer.buildOutputLayer(1, activation="linear"))
    cnn.train(Dataset(IMAGES, LABELS * 100), 3)
    cnn.preparation = Preparation(8, 8, 1, interpolation="nearest")
    cnn.saveModel(path)
    loaded = CNN.loadModel(path)
    for name in ("layers", "classes", "preparation", "batch_size"):
        assert getattr(loaded, name) == getattr(cnn, name)
    assert loaded.forward(UNSEEN).tobytes() == cnn.forward(UNSEEN).tobytes()
    assert loaded.predict(UNSEEN).tobytes() == cnn.predict(UNSEEN).tobytes()
    with pytest.raises(ValueError, match="check_scale"):
        loaded.predict(IMAGES / 255)


def test_an_untrained_model_is_still_fitted_after_loading(path):
    plain().saveModel(path)
    loaded = CNN.loadModel(path)
    loaded.batch_size, loaded.optimizer, loaded.threads = 20, optim.Adam(0.02), 1
    assert len(loaded.train(Dataset(IMAGES, LABELS + 5), 5).batch_loss) == 15
    assert loaded.classes == [5, 6, 7]
    assert loaded.state_dict()["0.mean"] == pytest.approx(IMAGES.mean())


def test_the_specification_is_enough_to_read_and_write_a_file(path):
    envelope, tensors = parse(path.read_bytes())
    assert {key: array.tobytes() for key, array in tensors.items()} == bits(trained())
    path.write_bytes(compose(changed(envelope["model"], {"classes": ["x", "y", "z"]}), tensors))
    assert CNN.loadModel(path).predict(IMAGES[:3]).tolist() == ["x", "y", "z"]


def test_the_safetensors_library_reads_it(path):
    tensors = pytest.importorskip("safetensors.numpy").load_file(path)
    assert {key: array.tobytes() for key, array in tensors.items()} == bits(trained())


def test_a_model_of_format_1_keeps_its_outputs():
    cnn, expected = CNN.loadModel(FIXTURES / "format-1.cnn"), np.load(FIXTURES / "format-1.npz")
    np.testing.assert_allclose(cnn.forward(expected["images"]), expected["model"], atol=1e-5)
    assert cnn.predict(expected["images"][:3]).tolist() == ["top", "middle", "bottom"]
    assert cnn.preparation == Preparation(8, 8, 1, crop=0.9)


def test_a_checkpoint_of_format_1_resumes(path):
    path.write_bytes((FIXTURES / "format-1-checkpoint.cnn").read_bytes())
    cnn, expected = CNN.loadModel(path), np.load(FIXTURES / "format-1.npz")
    data = Dataset(expected["images"], LABELS)
    np.testing.assert_allclose(cnn.forward(data), expected["checkpoint"], atol=1e-5)
    options = {"augment": Augment(shift=1), "early_stopping": EarlyStopping()}
    history = cnn.train(data[:48], 3, validation=data[48:], checkpoint=path, resume=True, **options)
    np.testing.assert_allclose(history.batch_loss, expected["losses"], rtol=1e-4)
    np.testing.assert_allclose(cnn.forward(data), expected["resumed"], atol=1e-4)


def test_a_pickle_of_format_1_trains_on_as_it_would_have():
    old = pickle.loads((FIXTURES / "format-1.pickle").read_bytes())
    cnn, images = old["cnn"], np.load(FIXTURES / "format-1.npz")["images"]
    assert (cnn.frozen, cnn.optimizer, cnn.threads) == ((1,), optim.Adam(0.01), 1)
    assert (cnn.layers, cnn.loss) == (old["builder"].layers, "squared_error")
    assert cnn.history.loss == old["history"].loss
    assert "loss" in repr(old["history"])
    np.testing.assert_allclose(cnn.predict(images), old["before"], rtol=1e-5)
    cnn.train(Dataset(images, images.reshape(len(images), 2, -1).mean(2)), 2)
    np.testing.assert_allclose(cnn.predict(images), old["after"], rtol=1e-4)


def test_a_model_and_a_checkpoint_of_format_2(path):
    cnn, expected = CNN.loadModel(FIXTURES / "format-2.cnn"), np.load(FIXTURES / "format-2.npz")
    data = Dataset(expected["images"], expected["masks"])
    assert (cnn.loss, cnn.classes) == ("cross_entropy+dice", ["ground", "cell"])
    np.testing.assert_allclose(cnn.forward(data)[:4], expected["model"], atol=1e-5)
    path.write_bytes((FIXTURES / "format-2-checkpoint.cnn").read_bytes())
    cnn = CNN.loadModel(path)
    history = cnn.train(data, 4, checkpoint=path, resume=True)
    np.testing.assert_allclose(history.batch_loss, expected["losses"], rtol=1e-4)
    np.testing.assert_allclose(cnn.forward(data)[:4], expected["model"], atol=1e-4)


def test_every_truncation_and_flipped_bit_is_refused(path):
    CNN([Layer.buildInputLayer(2), Layer.buildOutputLayer(2)], classes="ab").saveModel(path)
    whole = path.read_bytes()
    cut = [whole[:length] for length in range(len(whole))]
    flipped = [
        whole[:at] + bytes([byte ^ 1 << bit]) + whole[at + 1 :]
        for at, byte in enumerate(whole)
        for bit in range(8)
    ]
    with path.open("r+b", buffering=0) as file:
        for content in [*flipped, whole + b"\0", *reversed(cut)]:
            file.seek(0)
            file.truncate(file.write(content))
            with pytest.raises(ValueError, match=r"model\.cnn: .*(damaged or cut short|newer)"):
                CNN.loadModel(path)


def test_a_checkpoints_header_does_not_grow_with_the_steps(path):
    cnn = plain()
    cnn.batch_size = 1
    cnn.train(DATA[np.arange(3000) % 60], 1, checkpoint=path)
    envelope, tensors = parse(path.read_bytes())
    assert len(json.dumps(envelope)) < 3000
    assert tensors["training/batch_loss"].shape == (3000,)


def test_a_newer_format_asks_for_an_upgrade(path):
    path.write_bytes(compose({"anything": "else"}, {}, version=3))
    with pytest.raises(ValueError, match=r"format version 3, newer than the 2.*Upgrade"):
        CNN.loadModel(path)


HUGE = [Layer.buildInputLayer(1000).to_dict(), *[Layer.buildDenseLayer(1000).to_dict()] * 1999]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": HUGE}, "fewer weights than its layers need"),
        ({"layers": [{"kind": "lambda"}]}, "unknown variant"),
        ({"classes": [1, 2]}, "classes do not match"),
        ({"classes": [1, 1, 2]}, "appears twice"),
        ({"classes": [None, [], {}]}, "a number or a string"),
        ({"preparation": "digit"}, "preparation is not valid"),
        ({"preparation": {"height": 9000, "width": 9000}}, r"do not fit \(8, 8, 1\)"),
        ({"target_shape": [7]}, "shape does not fit"),
        ({"batch_size": 0}, "impossible"),
        ({"frozen": [4]}, "there is no layer 4"),
        ({"loss": "cross_entropy+dice"}, "is for masks"),
        ({"tracked_steps": 2**64 - 1}, "impossible"),
        ({"training": [1]}, "not valid"),
        ({"training": {"optimizer": {"kind": "sgd"}}}, "not valid"),
    ],
)
def test_a_bad_description_with_a_right_checksum_is_refused(path, change, message):
    envelope, tensors = parse(path.read_bytes())
    path.write_bytes(compose(changed(envelope["model"], change), tensors))
    with pytest.raises(ValueError, match=rf"model\.cnn: .*{message}"):
        CNN.loadModel(path)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"3.bias": None}, ValueError, r"3\.bias is missing"),
        ({"0.std": None}, ValueError, "must come together"),
        ({"3.bias": [1, 2]}, ValueError, r"3\.bias has shape \[2\], but the network needs \[3\]"),
        ({"3.bias": [1, 2, np.nan]}, ValueError, r"3\.bias holds NaN"),
        ({"3.bias": "abc"}, TypeError, r"3\.bias must hold real numbers"),
        ({"9.bias": [1]}, ValueError, r"no place for 9\.bias"),
    ],
)
def test_a_bad_state_changes_no_weight(change, error, message):
    cnn, state = plain(), trained().state_dict() | change
    with pytest.raises(error, match=message):
        cnn.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert bits(cnn) == bits(plain())


@pytest.mark.skipif(os.name != "posix", reason="links and permissions")
def test_saving_follows_links_and_keeps_permissions(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    path.chmod(0o640)
    for name, target in [("link", "model.cnn"), ("dangling", "new.cnn")]:
        path.with_name(name).symlink_to(target)
        modern().saveModel(f"~/{name}")
        assert bits(CNN.loadModel(os.fsencode(f"~/{target}"))) == bits(modern())
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert len(list(path.parent.iterdir())) == 4


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.cnn"):
        CNN.loadModel(tmp_path / "absent.cnn")
    assert plain().train(DATA, 2, checkpoint=tmp_path / "absent.cnn", resume=True)


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped("net/data.pkl", "net/version"), "a PyTorch file.*CNN.from_torch"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "a PyTorch file"),
        (zipped("metadata.json", "config.json", "model.weights.h5"), "a Keras model.*from_onnx"),
        (b"\x89HDF\r\n\x1a\n" + bytes(100), "an HDF5 file.*from_onnx"),
        (b"\x1c\0\0\0TFL3" + bytes(100), "a TensorFlow Lite model"),
        (b"\xac\xed\0\x05sr\0\x03CNN", "JavaCNN's model"),
        (pickle.dumps(CNN), "a Python pickle.*pickle.load"),
        (safetensors.numpy.save({"fc.bias": np.ones(3)}), "another program's weights.*pretrained="),
        (zipped("images.npy"), "not a cnnrs model, or one that is damaged"),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_another_programs_file_is_called_what_it_is(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"model\.cnn: .*{message}"):
        CNN.loadModel(path)
    # Under any name, unless its format is as likely to hold data.
    if not re.search("HDF5|pickle|damaged", message):
        result = CliRunner().invoke(main, ["info", str(path.rename(path.with_name("w.pt")))])
        assert re.search(rf"w\.pt: .*{message}", result.stderr)


def test_an_onnx_file_is_called_what_it_is(path):
    pytest.importorskip("onnx")
    CNN.loadModel(path).to_onnx(exported := path.with_name("exported"))
    with pytest.raises(ValueError, match=r"exported: this is an ONNX model.*CNN\.from_onnx"):
        CNN.loadModel(exported)
