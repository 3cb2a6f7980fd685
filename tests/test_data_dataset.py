"""`Dataset` over arrays: views, splits, labels and descriptions."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from cnnrs import Dataset
from cnnrs.data import canonical_label, memory, natural_key


def numbered(labels):
    return Dataset(np.arange(len(labels))[:, None], labels)


def rows(data):
    return data.images[:, 0].tolist()


@pytest.mark.parametrize(
    "images",
    [
        np.ones((4, 3, 2), np.uint8),
        np.ones((4, 6), bool),
        np.ones((4, 3, 2, 3), np.float16),
        np.ones((4, 3, 2), ">f8")[::-1, ::2],
        np.ones((4, 3, 2), np.int64, order="F"),
        np.zeros(97, np.uint8)[1:].view(np.float32).reshape(4, 6),
    ],
)
def test_arrays_are_kept_without_a_copy(images):
    data = Dataset(images)
    assert data.images is images
    assert data[1:][::2].stored()[0] is images
    assert (len(data), data.labels, data.paths, data.preparation) == (4, None, None, None)


def test_a_memory_mapped_array_is_never_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_group_limits", lambda: [256 << 20])
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (2000, 96, 96))
    tracemalloc.start()
    for data in Dataset(mapped, mapped), Dataset.load(tmp_path / "a.npy"):
        train, _ = data.split(0.1)
        assert train.describe()["samples"] == 1800
        assert "1,800 samples" in repr(train)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 10


def test_a_file_that_fits_easily_is_read_so_it_can_be_saved_over(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((70, 1000, 1000), np.uint8))
    np.save(path, Dataset.load(path).images[:2])
    assert np.load(path).sum() == 2_000_000


def test_channels_first():
    images = np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)
    data = Dataset(images, images, channels_first=True)
    np.testing.assert_array_equal(data.images, images.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(data.labels, data.images)
    assert np.shares_memory(data.images, images)
    assert Dataset(images[:, :, 0], channels_first=True).images.shape == (2, 5, 3)


def test_pandas_columns():
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1], "label": ["x", "y"]})
    data = Dataset(frame[["a", "b"]], frame["label"])
    assert data.images.tolist() == [[1, 0.5], [2, 1]]
    assert data.labels.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("images", "labels", "error", "message"),
    [
        ([[0, 1], [2, np.nan]], None, ValueError, r"images\[1, 1\] is nan.*nan_to_num"),
        (np.float16([[0, -np.inf]]), None, ValueError, r"images\[0, 1\] is -inf"),
        ([[1e300]], None, ValueError, r"images\[0, 0\] is 1e\+300"),
        (np.r_[np.zeros(600_000), np.nan][:, None], None, ValueError, r"images\[600000, 0\]"),
        (np.zeros((0, 28, 28)), None, ValueError, "empty"),
        ([], None, ValueError, "empty"),
        ([1, 2], None, ValueError, r"not \(2,\)"),
        ([[1, 2], [3]], None, ValueError, "one shape"),
        ([[1j]], None, TypeError, "real numbers"),
        ("train.csv", None, TypeError, "Dataset.load"),
        (np.ma.masked_equal([[1, 2]], 2), None, ValueError, "masked"),
        ([[1], [2]], [1], ValueError, r"2 images, but the labels' shape is \(1,\)"),
        ([[1], [2]], [1, np.nan], ValueError, r"labels\[1\] is nan"),
        ([[1], [2]], ["a", None], ValueError, r"labels\[1\] is None"),
        ([[1], [2]], ["a", np.nan], ValueError, r"labels\[1\] is nan"),
        ([[1], [2]], np.array(["a", np.nan]), ValueError, r"labels\[1\] is 'nan'.*missing"),
        ([[1], [2]], pd.Series(["a", None]), ValueError, r"labels\[1\]"),
    ],
)
def test_unusable_arrays_are_refused(images, labels, error, message):
    with pytest.raises(error, match=message):
        Dataset(images, labels)


def test_subsets():
    data = numbered(list("abcdef"))
    assert rows(data[2]) == [2]
    assert rows(data[[-1, 0, 0]]) == [5, 0, 0]
    assert rows(data[data.labels > "d"]) == [4, 5]
    inner = data[::-1][1:3]
    assert inner.labels.tolist() == ["e", "d"]
    assert inner.stored()[1].dtype == np.int64
    assert inner.stored()[1].tolist() == [4, 3]
    assert data.stored()[1] is None
    for wrong, error in [(6, IndexError), ([], ValueError), ([True], ValueError), (0.5, TypeError)]:
        with pytest.raises(error):
            data[wrong]


def test_a_pickled_subset_takes_only_its_rows():
    data = numbered(np.arange(10_000) % 7)[[9, 3]]
    saved = pickle.dumps(data)
    assert len(saved) < 1000
    copy = pickle.loads(saved)
    assert (rows(copy), copy.labels.tolist()) == ([9, 3], [2, 3])


@pytest.mark.parametrize(
    "spell", [np.array, np.float32, lambda y: y.astype(str), lambda y: np.eye(3)[y]]
)
def test_split_is_stratified_shuffled_and_repeatable(spell):
    classes = np.repeat([0, 1, 2], [100, 30, 10])
    data = numbered(spell(classes))
    train, test = data.split(0.2)
    assert np.bincount(classes[rows(test)]).tolist() == [20, 6, 2]
    assert sorted(rows(train) + rows(test)) == list(range(140))
    assert (np.diff(classes[rows(train)]) < 0).any()
    assert rows(data.split(0.2)[1]) == rows(test)
    assert set(rows(data.split(0.2, seed=1)[1])) != set(rows(test))


@pytest.mark.parametrize("labels", [None, np.linspace(0, 1, 50), np.arange(50), np.ones((50, 2))])
def test_split_without_classes(labels):
    assert [len(side) for side in Dataset(np.ones((50, 1)), labels).split(0.2)] == [40, 10]


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
def test_split_leaves_every_class_in_training(fraction):
    train, test = numbered(list("aaaaaabbc")).split(fraction)
    assert set(train.labels) == set("abc")
    assert len(test) >= 1


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_on_one_side(seed):
    patients = np.repeat(np.arange(40), np.random.default_rng(seed).integers(3, 9, 40))
    ill = patients < 10
    train, test = numbered(ill).split(0.25, groups=patients.astype(str), seed=seed)
    assert not set(patients[rows(train)]) & set(patients[rows(test)])
    assert len(train) + len(test) == len(patients)
    for side in ill, ~ill:
        # Within half of the largest group.
        assert abs(side[rows(test)].sum() - 0.25 * side.sum()) <= 4


def test_two_groups_go_one_each_way():
    sides = numbered([0, 1, 0, 1, 0]).split(0.1, groups=list("aaabb"))
    assert [sorted(rows(side)) for side in sides] == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("fraction", "groups", "message"),
    [(20, None, "between 0 and 1"), (0.5, [1, 1], "one group"), (0.5, [1], "shape")],
)
def test_impossible_splits(fraction, groups, message):
    with pytest.raises(ValueError, match=message):
        numbered([0, 1]).split(fraction, groups=groups)


def test_describe_and_repr():
    data = Dataset(np.arange(16, dtype=np.uint8).reshape(4, 2, 2), ["b10", "b2", "b2", "x"])[:3]
    described = json.loads(json.dumps(data.describe()))
    assert described["classes"] == [{"label": "b2", "count": 2}, {"label": "b10", "count": 1}]
    assert (described["shape"], described["dtype"], described["range"]) == (
        [2, 2],
        "uint8",
        [0, 11],
    )
    assert repr(data) == "<Dataset: 3 samples of 2 × 2 uint8, 2 classes: 'b2' (2), 'b10' (1)>"
    assert numbered([0.5, 1]).describe()["target_shape"] == []


def test_spellings_of_one_label():
    for label in 7, 7.0, np.uint8(7), np.float32(7), "7", "7.0", " 07 ", b"7", np.str_("7"):
        assert repr(canonical_label(label)) == "7"
    assert canonical_label(np.float32(0.1)) == canonical_label("0.1") == 0.1
    assert canonical_label(np.True_) is True
    assert canonical_label("9007199254740993") == 9007199254740993
    for text in "1_000", "nan", "inf", "4e01", "٣":
        assert canonical_label(text) == text


def test_natural_order():
    ordered = [-1, "2", 2.5, 10, "10a", "a2", "A10", "b"]
    assert sorted(ordered[3:] + ordered[2::-1], key=natural_key) == ordered
