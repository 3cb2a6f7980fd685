"""How labels become outputs, and come back as they were given."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from toys import DATA, IMAGES, LABELS, plain, trained

from cnnrs import CNN, Dataset


@pytest.mark.parametrize(
    "classes",
    [
        [0, 1, 2],
        [1, 2, 3],
        [-1, 0, 1],
        [2, 10, 70_000],
        [1, 2**63 + 5, 2**63 + 6],
        [0.0, 1.0, 2.0],
        [0.1, 0.25, 7.0],
        ["0", "1", "2"],
        ["007", "008", "010"],
        ["a2", "a10", "B"],
        ["007", "7", "V7"],
        ["1.1", "1.10", "1.2"],
        ["é", "中", "🙂"],
    ],
    ids=str,
)
def test_labels_are_sorted_naturally_and_returned_as_given(classes, tmp_path):
    labels = np.array(classes, np.uint64 if 2**63 + 5 in classes else None)[::-1][LABELS]
    trained(labels).saveModel(tmp_path / "model.cnn")
    cnn = CNN.loadModel(tmp_path / "model.cnn")
    assert repr(cnn.classes) == repr(classes)
    assert cnn.predict(IMAGES).tolist() == labels.tolist()
    assert cnn.predict_proba(IMAGES[:3]).argmax(axis=1).tolist() == [2, 1, 0]


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i4", "u8", "f2", "f4", "U1", "S1", object])
def test_the_type_of_a_label_does_not_matter(dtype):
    assert trained(LABELS + 1).test(Dataset(IMAGES, (LABELS + 1).astype(dtype))) == 1


def test_small_integers_are_output_numbers_even_if_some_are_absent():
    cnn = trained(2 * LABELS, 6)
    assert cnn.classes == [0, 1, 2, 3, 4, 5]
    assert cnn.forward(IMAGES[:3]).argmax(axis=1).tolist() == [0, 2, 4]


def test_later_data_is_matched_by_label_and_not_by_position():
    names = np.array(["ant", "bee", "cat"])[LABELS]
    cnn, cats = trained(names), Dataset(IMAGES, names)[LABELS == 2]
    assert cnn.test(cats) == 1
    cnn.train(cats, 1)
    assert cnn.classes == ["ant", "bee", "cat"]
    with pytest.raises(ValueError, match=r"unknown label 'dog'.*'ant', 'bee', 'cat'"):
        cnn.test(Dataset(IMAGES[:2], ["cat", "dog"]))


def test_two_spellings_stay_two_classes():
    names = np.array(["007", "7", "V7"])[LABELS]
    cnn, data = trained(names), Dataset(IMAGES, names)
    assert cnn.test(data[LABELS < 2]) == 1
    with pytest.raises(ValueError, match="7 may be any of the classes '007', '7'"):
        cnn.test(Dataset(IMAGES[:1], [7]))
    other = trained(np.array(["7", "8", "V7"])[LABELS])
    assert other.test(data[LABELS != 1]) == 1
    with pytest.raises(ValueError, match="'007' and '7' differ"):
        other.test(data)


def test_a_folder_named_7_is_the_label_7(tmp_path):
    (tmp_path / "7").mkdir()
    Image.fromarray(IMAGES[2]).save(tmp_path / "7" / "only.png")
    assert trained(LABELS + 5).test(Dataset.load(tmp_path)) == 1


def test_declared_classes_keep_their_order_and_may_be_absent():
    classes = ["z", 0, "unseen", "a"]
    labels = np.array(["z", "0", "a"])[LABELS]
    cnn = trained(labels, 4, classes=classes)
    assert cnn.classes == classes
    assert cnn.predict(IMAGES[:3]).tolist() == ["z", 0, "a"]


@pytest.mark.parametrize(
    ("classes", "error", "message"),
    [
        (["a", "b"], ValueError, "2 classes, but the output layer has 3"),
        ([1, "1", 2], ValueError, "appears twice"),
        ({"a", "b", "c"}, TypeError, "in the order of the outputs"),
        ({0: "a", 1: "b", 2: "c"}, TypeError, "in the order of the outputs"),
        ([None, 1, 2], TypeError, "a number or a string"),
        ([2**70, 1, 2], ValueError, "64 bits"),
    ],
)
def test_bad_classes_are_refused(classes, error, message):
    with pytest.raises(error, match=message):
        plain(classes=classes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS % 2 + 5, r"2 different labels \(5, 6\), but the output layer has 3"),
        (np.linspace(0, 1, 60), "use a linear output layer"),
        (np.full((60, 3), 1 / 3), "must be one-hot"),
        (np.eye(4)[LABELS], "each row 3 values"),
        (IMAGES, "one label an image"),
        (None, "this needs labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        trained(labels)


@pytest.mark.parametrize(
    "labels", [np.eye(3)[LABELS], LABELS[:, None], LABELS.tolist(), pd.Categorical(LABELS)]
)
def test_other_forms_train_to_the_same_bits(labels):
    assert (trained(labels).forward(DATA) == trained().forward(DATA)).all()


@pytest.mark.parametrize("labels", [LABELS == 1, np.where(LABELS == 1, "yes", "no")])
def test_one_sigmoid_means_two_classes(labels):
    cnn = trained(labels, 1, "sigmoid", epochs=20)
    assert cnn.predict(IMAGES).dtype == labels.dtype
    assert (cnn.predict(IMAGES) == labels).all()
    chance = cnn.forward(IMAGES)
    np.testing.assert_array_equal(cnn.predict_proba(IMAGES), np.hstack([1 - chance, chance]))


def test_sigmoid_probabilities_sum_to_1_even_when_all_outputs_vanish():
    cnn = trained(LABELS, 3, "sigmoid")
    np.testing.assert_allclose(cnn.predict_proba(IMAGES).sum(axis=1), 1, rtol=1e-6)
    cnn.load_state_dict(cnn.state_dict() | {"3.bias": np.full(3, -500)})
    np.testing.assert_allclose(cnn.predict_proba(IMAGES).sum(axis=1), 1, rtol=1e-6)


def test_a_class_that_validation_holds_back_is_still_known():
    cnn = plain()
    cnn.train(Dataset(IMAGES[:3], ["a", "b", "c"]), 20, validation=0.3)
    assert cnn.classes == ["a", "b", "c"]


def test_predictions_are_written_one_a_line_and_stay_text(tmp_path):
    classes, path = ["=1+1", "+", "a,b"], tmp_path / "out.txt"
    trained(np.array(classes)[LABELS]).predict(IMAGES[:3], path)
    assert path.read_text() == '\'=1+1\n+\n"a,b"\n'
    trained(LABELS - 1).predict(IMAGES[:3], path)
    assert path.read_text() == "-1\n0\n1\n"
    for outputs in (1, 2):
        cnn = trained(np.c_[LABELS, -LABELS][:, :outputs], outputs, "linear")
        values = cnn.predict(IMAGES, path)
        np.testing.assert_array_equal(np.loadtxt(path, "f4", delimiter=",", ndmin=2), values)


def test_an_undecodable_validation_label_is_a_value_error():
    names = np.array([b"a", b"b", b"c"])[LABELS]
    with pytest.raises(ValueError, match=r"validation: .*decode"):
        plain().train(Dataset(IMAGES, names), 1, validation=Dataset(IMAGES[:1], [b"\xff"]))
