"""IDX, NumPy, MATLAB and CIFAR files, and the well-known data sets."""

import functools
import gzip
import hashlib
import http.server
import io
import pickle
import struct
import tarfile
import threading
import zipfile

import numpy as np
import pytest
import scipy.io
import tifffile

from cnnrs import Dataset, datasets

IMAGES = np.random.default_rng(0).integers(0, 128, (6, 4, 5), np.uint8)
LABELS = np.uint8([1, 2, 3, 1, 2, 3])
PHOTOS = np.random.default_rng(1).integers(0, 256, (6, 32, 32, 3), np.uint8)
IDX_TYPES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


def idx(array, kind="u1"):
    header = struct.pack(f">2xBB{array.ndim}I", IDX_TYPES[kind], array.ndim, *array.shape)
    return header + array.astype(">" + kind).tobytes()


def cifar(rows=slice(None)):
    return np.c_[LABELS, PHOTOS.transpose(0, 3, 1, 2).reshape(6, -1)][rows].tobytes()


def write(path, content):
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def assert_holds(data, images=IMAGES, labels=LABELS):
    np.testing.assert_array_equal(data.images, images, strict=True)
    np.testing.assert_array_equal(data.labels, labels)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
        ("t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte"),
        ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
        ("train-images-idx3-ubyte.gz", "train-labels.idx1-ubyte"),
        ("TRAIN-IMAGES.IDX3-UBYTE", "TRAIN-LABELS.IDX1-UBYTE"),
        ("images.idx", "labels.idx"),
    ],
)
def test_idx_finds_its_labels(tmp_path, images, labels):
    write(tmp_path / labels, idx(LABELS))
    path = write(tmp_path / images, idx(IMAGES))
    assert_holds(Dataset.load(path))
    assert Dataset.load(path, label_index=-1).labels is None


@pytest.mark.parametrize("kind", IDX_TYPES)
def test_idx_types(tmp_path, kind):
    assert_holds(Dataset.load(write(tmp_path / "a", idx(IMAGES, kind))), IMAGES.astype(kind), None)


def test_emnist_is_turned_upright(tmp_path):
    write(tmp_path / "emnist-letters-test-labels-idx1-ubyte.gz", idx(LABELS))
    path = write(tmp_path / "emnist-letters-test-images-idx3-ubyte.gz", idx(IMAGES.swapaxes(1, 2)))
    assert_holds(Dataset.load(path))


def test_labels_of_another_length(tmp_path):
    write(tmp_path / "labels", idx(LABELS[:5]))
    with pytest.raises(ValueError, match=r"6 images, but the labels' shape is \(5,\)"):
        Dataset.load(write(tmp_path / "images", idx(IMAGES)))


def test_cifar_batch(tmp_path):
    assert_holds(Dataset.load(write(tmp_path / "test_batch.bin", cifar())), PHOTOS)


@pytest.mark.parametrize(
    "names", [("images", "labels"), ("X", "y"), ("x_train", "y_train"), ("arr_0", "arr_1")]
)
def test_npz(tmp_path, names):
    np.savez_compressed(tmp_path / "a.npz", **dict(zip(names, (IMAGES, LABELS), strict=True)))
    assert_holds(Dataset.load(tmp_path / "a.npz"))


def test_npz_in_parts(tmp_path):
    path = tmp_path / "mnist.npz"
    np.savez(path, x_test=IMAGES[:2], y_test=LABELS[:2], x_train=IMAGES, y_train=LABELS)
    assert_holds(Dataset.load(path))
    assert_holds(Dataset.load(path, part="test"), IMAGES[:2], LABELS[:2])
    with pytest.raises(ValueError, match="val images and labels among the arrays x_test"):
        Dataset.load(path, part="val")


def test_npy_finds_its_labels(tmp_path):
    np.save(tmp_path / "X_train.npy", IMAGES)
    assert_holds(Dataset.load(tmp_path / "X_train.npy"), labels=None)
    np.save(tmp_path / "y_train.npy", LABELS)
    assert_holds(Dataset.load(tmp_path / "X_train.npy"))


def test_a_file_in_channels_first_order(tmp_path):
    np.save(tmp_path / "a.npy", PHOTOS.transpose(0, 3, 1, 2))
    with pytest.raises(ValueError, match="channels_first=True"):
        Dataset.load(tmp_path / "a.npy")
    assert_holds(Dataset.load(tmp_path / "a.npy", channels_first=True), PHOTOS, None)


def test_size_is_checked_and_never_resizes_an_array(tmp_path):
    np.save(path := tmp_path / "a.npy", IMAGES)
    assert Dataset.load(path, size=(4, 5)).images.shape == (6, 4, 5, 1)
    assert Dataset.load(path, size=(1, 4), channels=5).images.shape == (6, 1, 4, 5)
    with pytest.raises(ValueError, match="Only image files are resized"):
        Dataset.load(path, size=(5, 4))


def test_the_toolbox_mat_file(tmp_path):
    rows, one_hot = IMAGES.reshape(6, -1), np.eye(10, dtype=np.uint8)[LABELS]
    arrays = {"train_x": rows, "train_y": one_hot, "test_x": rows[:2], "test_y": one_hot[:2]}
    scipy.io.savemat(path := tmp_path / "mnist_uint8.mat", arrays, do_compression=True)
    assert_holds(Dataset.load(path), rows)
    assert_holds(Dataset.load(path, part="test"), rows[:2], LABELS[:2])


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def zip_of_text(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("train.csv", "1,2")


BAD_FILES = [
    ("a", idx(IMAGES)[:-1], "cut short"),
    ("a", idx(IMAGES)[:9], "cut short"),
    ("a", idx(IMAGES) + b"\0", "holds more"),
    ("a", idx(IMAGES[:0]), "empty"),
    ("a", idx(LABELS), "holds labels"),
    ("a", b"\0\0\x08\x03" + b"\xff" * 12, "limit of 16 GiB"),
    ("a", idx(np.full((1, 1), np.nan), "f4"), "nan"),
    ("a", gzip.compress(idx(IMAGES))[:-8] + bytes(8), "damaged"),
    ("data_batch_1.bin", cifar()[:-1], "record 6 has 3072 of 3073 bytes"),
    ("data_batch_1.bin", b"\x0a" + cifar()[1:], "record 1 has the label 10"),
    ("data_batch_1", pickle.dumps({}), "binary version"),
    ("a.npy", saved(np.save, IMAGES)[:-5], "cannot read"),
    ("a.npy", saved(np.save, np.array([[{}]])), "Python objects"),
    ("a.npz", saved(np.savez, x=IMAGES)[:-30], "cannot read"),
    ("a.npz", saved(np.savez, x=IMAGES, answers=LABELS), "among the arrays x, answers"),
    ("a.zip", saved(zip_of_text), "Unpack it"),
    ("a.mat", b"MATLAB 5.0" + bytes(200), "cannot read"),
    ("a.h5", b"\x89HDF\r\n", "h5py"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_bad_files_are_named(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        Dataset.load(write(tmp_path / name, content))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.tif"])
def test_a_file_with_any_byte_damaged_loads_or_is_named(tmp_path, name):
    save = {"a.npy": np.save, "a.npz": np.savez, "a.tif": tifffile.imwrite}[name]
    whole = saved(save, np.ones((2, 2, 3), np.uint16))
    refusals = []
    for at in range(len(whole)):
        damaged = whole[:at] + (b"\0" if whole[at] else b"\x7f") + whole[at + 1 :]
        try:
            Dataset.load(write(tmp_path / name, damaged))
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert all(message.startswith(str(tmp_path / name)) for message in refusals)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        Dataset.load(tmp_path / "nothing.csv")
    with pytest.raises(FileNotFoundError, match="lacks train-images"):
        datasets.mnist(tmp_path)


def test_the_shipped_sample():
    train, test = datasets.mnist_sample()
    assert (train.images.shape, test.images.shape) == ((5000, 28, 28), (1000, 28, 28))
    assert np.bincount(train.labels).tolist() == [500] * 10
    means = np.array([train.images[train.labels == digit].mean(axis=0) for digit in range(10)])
    nearest = ((test.images[:, None] - means) ** 2).sum(axis=(2, 3)).argmin(axis=1)
    assert (nearest == test.labels).mean() > 0.75


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve files on loopback in place of a data set's home, and return the requests made."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("CNNRS_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "_DOWNLOADS", {})

    def publish(name, files):
        checksums = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
        datasets._DOWNLOADS[name] = f"http://127.0.0.1:{server.server_port}/", checksums
        return requests

    yield publish
    server.shutdown()
    server.server_close()


def idx_files(folder):
    arrays = IMAGES, LABELS, IMAGES[:2], LABELS[:2]
    return [write(folder / n, idx(a)) for n, a in zip(datasets._IDX_FILES, arrays, strict=True)]


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_a_download_happens_once(tmp_path, publish, name):
    requests = publish(name, idx_files(tmp_path))
    read = getattr(datasets, name.replace("-", "_"))
    for train, test in read(), read(), read(tmp_path):
        assert_holds(train)
        assert_holds(test, IMAGES[:2], LABELS[:2])
    assert len(requests) == 4


def test_a_bad_download_is_not_kept(tmp_path, publish):
    files = idx_files(tmp_path)
    publish("mnist", files)
    write(files[0], idx(IMAGES + 1))
    with pytest.raises(ValueError, match="SHA256"):
        datasets.mnist()
    files[0].unlink()
    with pytest.raises(OSError, match=r"cannot download .*train-images"):
        datasets.mnist()
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_cifar10(tmp_path, publish):
    (batches := tmp_path / "cifar-10-batches-bin").mkdir()
    for row, name in enumerate(datasets._CIFAR_BATCHES):
        write(batches / name, cifar(row))
    with tarfile.open(archive := tmp_path / "cifar-10-binary.tar.gz", "w:gz") as tar:
        tar.add(batches, batches.name)
    requests = publish("cifar-10", [archive])
    for folder in None, None, tmp_path, batches:
        train, test = datasets.cifar10(folder)
        assert_holds(train, PHOTOS[:5], LABELS[:5])
        assert_holds(test, PHOTOS[5:], LABELS[5:])
    assert len(requests) == 1
