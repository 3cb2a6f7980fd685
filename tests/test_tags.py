"""Tags, from lists, columns and arrays to the command line."""

import csv
import io
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from cnnrs import Dataset, auto
from cnnrs.cli import main

NAMES = np.array(["blue", "green", "red"])
FLAGS = np.random.default_rng(0).random((90, 3)) < [0.3, 0.5, 0.4]
LISTS = [NAMES[row].tolist() for row in FLAGS]
IMAGES = (
    np.random.default_rng(1).integers(0, 60, (90, 8, 8, 3)) + 150 * FLAGS[:, None, None, ::-1]
).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    for at, image in enumerate(IMAGES):
        Image.fromarray(image).save(folder / f"{at}.png")
    return folder


def listing(folder, rows, header=("image", "labels"), delimiter=",", suffix=".png"):
    with (folder / "list.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([header] if header else [])
        writer.writerows([f"{at}{suffix}", *row] for at, row in enumerate(rows))
    return folder / "list.csv"


@pytest.mark.parametrize("header", [("image", "labels"), None])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("between", [" ", ",", ", ", ";", "|"])
def test_a_list_gives_the_same_tags_however_it_is_saved(folder, between, delimiter, header):
    path = listing(folder, [[between.join(tags[::-1])] for tags in LISTS], header, delimiter)
    assert Dataset.load(path, tags=between).labels.tolist() == LISTS


@pytest.mark.parametrize("between", " ,|")
def test_numbered_tags_beside_bare_ids_are_neither_cells_nor_fractions(folder, between):
    lists = [[0, 1, 2, 10, 11, 12][at % 3 :] if at % 7 else [1, 10] for at in range(90)]
    path = listing(
        folder, [[between.join(map(str, tags))] for tags in lists], ("Id", "Target"), suffix=""
    )
    assert Dataset.load(path, tags=between, image_folder=folder).labels.tolist() == lists


@pytest.mark.parametrize("header", [("image", "tags"), None])
def test_most_samples_may_have_no_tag(folder, header):
    lists = [tags if at % 9 == 8 else [] for at, tags in enumerate(LISTS)]
    path = listing(folder, [[" ".join(tags)] for tags in lists], header)
    assert Dataset.load(path, tags=" ").labels.tolist() == lists


def test_lists_as_pandas_saves_them_and_a_line_for_each_tag(folder):
    assert (
        Dataset.load(listing(folder, [[tags] for tags in LISTS]), tags=",").labels.tolist() == LISTS
    )
    (folder / "long.csv").write_text("file,tag\n0.png,red\n1.png,red\n0.png,blue\n")
    assert Dataset.load(folder / "long.csv", tags=" ").labels.tolist() == [["blue", "red"], ["red"]]


@pytest.mark.parametrize("kind", [list, tuple, set, np.array, lambda tags: list(np.array(tags))])
@pytest.mark.parametrize("lists", [[["a, b", "it's"], [], ["c d"]], [[2, 10], [], [3]]])
def test_any_collection_that_pandas_saves(folder, kind, lists):
    path = listing(folder, [[str(kind(tags))] for tags in lists])
    assert Dataset.load(path, tags=" ").labels.tolist() == lists


def test_what_a_spreadsheet_hides_changes_no_tag(folder):
    path = listing(folder, [["'+a b"], ["\u200bb\xa0+a"], ["1.1"]])
    assert Dataset.load(path, tags=" ").labels.tolist() == [["+a", "b"], ["+a", "b"], ["1.1"]]


def test_tags_with_a_point_are_names(folder):
    data = Dataset.load(listing(folder, [["1.1 1.2"], ["1.2"], ["2"]]), tags=" ")
    assert [tag["label"] for tag in data.describe()["tags"]] == ["1.1", "1.2", "2"]


def test_a_file_is_one_sample_however_its_path_is_spelled(folder):
    (folder / "long.csv").write_text("file,tag\n0.png,red\n./0.png,blue\n0.PNG,green\n")
    assert Dataset.load(folder / "long.csv", tags=" ").labels.tolist() == [NAMES.tolist()]


@pytest.mark.parametrize(
    ("cells", "between", "cause"),
    [
        (["red", "red, blue"], " ", "'red,' of sample 2 has another separator"),
        (["red", "blue", "red;blue"], ",", "'red;blue' of sample 3 has another separator"),
        (["red", "blue", "red\uff0cblue"], "|", "of sample 3 has another separator"),
        (["1,2,3", "1.2"], ",", "'1.2' of sample 2 looks like two that a spreadsheet"),
        (["Red blue", "Blue red"] * 9, " ", "is nearly the same as"),
        (["red", "red\nblue"], " ", "ends in 'blue' spans several lines"),
    ],
)
def test_a_cell_that_would_make_a_false_tag_is_refused(folder, cells, between, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset.load(listing(folder, [[cell] for cell in cells]), tags=between, skip_broken=True)


@pytest.mark.parametrize(
    ("cells", "between"),
    [
        (["scab", "rust", "scab rust", "healthy"], " "),
        (["a|b", "b|a", "c|d"], "|"),
        (["clear wood", "clear wood road", "clear wood lake", "clear wood lake road"], " "),
        (["leaf rust", "scab", "leaf rust; scab"], ";"),
    ],
)
def test_tags_do_not_become_classes_unless_asked(folder, cells, between):
    path = listing(folder, [[cell] for cell in cells * 3])
    with pytest.raises(ValueError, match="seem to hold several tags") as caught:
        Dataset.load(path)
    assert f'tags="{between}"' in str(caught.value)
    assert Dataset.load(path, tags="").labels.tolist() == cells * 3


def test_classes_of_several_words_are_not_tags(folder):
    cells = ["apple scab", "apple healthy", "pear scab", "pear healthy", "pear", "red pear tree"]
    assert Dataset.load(listing(folder, [[cell] for cell in cells])).labels.tolist() == cells


def test_a_slip_in_a_tag_names_its_sample(folder):
    rows = [["blue red"]] * 20 + [["blue Red"]]
    with pytest.raises(ValueError, match="'Red' of sample 21 is nearly the same as 'red'"):
        Dataset.load(listing(folder, rows), tags=" ")


def padded(tags, width=3):
    return [*tags, *[""] * (width - len(tags))]


@pytest.mark.parametrize(
    ("delimiter", "between"), [(",", ","), (",", " "), (";", ","), ("\t", "::")]
)
@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (["labels"], list),
        (["diseases"], list),
        (["labels", "", ""], padded),
        (["labels", "Unnamed: 2", "Unnamed: 3"], padded),
        (["tag1", "tag2", "tag3"], padded),
        (["labels", "labels.1", "labels.2"], padded),
        (["tags", "", "", "source"], lambda tags: [*padded(tags), "camera"]),
        (["source", "tags"], lambda tags: ["camera", *tags]),
    ],
)
def test_tags_may_lie_in_several_cells(folder, header, cells, delimiter, between):
    path = listing(folder, map(cells, LISTS), ["image", *header], delimiter)
    assert Dataset.load(path, tags=between).labels.tolist() == LISTS
    if header == ["labels"]:
        assert Dataset.load(path, tags=between, label_index=1).labels.tolist() == LISTS
        path.write_text("Leaves, spring\n\n" + path.read_text())
        assert Dataset.load(path, tags=between).labels.tolist() == LISTS


def test_further_cells_are_tags_beside_bare_ids_and_far_down_a_list(folder):
    lists = [[at % 3] for at in range(89)] + [[0, 1, 2]]
    for rows in (lists, lists[::-1], [[0, 1, 2]] * 89 + [[1]]):
        path = listing(folder, rows, ("Id", "Target"), suffix="")
        assert Dataset.load(path, tags=",", image_folder=folder).labels.tolist() == rows


def test_row_numbers_that_r_saved_shift_no_tag(folder):
    (path := folder / "r.csv").write_text('"image","tags"\n"1","0.png","red"\n"2","1.png",""\n')
    assert Dataset.load(path, tags=" ").labels.tolist() == [["red"], []]


@pytest.mark.parametrize(
    ("header", "options", "cause"),
    [
        (["image", "labels"], {}, "If the further cells are tags, pass tags="),
        (["image", "labels"], {"label_index": 1}, "If the further cells are tags, pass tags="),
        (["image", "labels", "source"], {"tags": ","}, "Put quotes around each line's tags"),
        (["image", "", "", "labels"], {"tags": ","}, "column 2 has no name, so it may hold more"),
        (None, {"tags": ","}, "no header says which of them hold tags"),
        (None, {"tags": ",", "label_index": 1}, "no header says which of them hold tags"),
    ],
)
def test_further_cells_are_never_dropped(folder, header, options, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset.load(listing(folder, [NAMES] * 9, header), **options)


@pytest.mark.parametrize("tags", [None, " "])
@pytest.mark.parametrize("note", [lambda at: f"seen, day {at}", lambda at: "dim" * (at == 70)])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_columns_of_flags_may_have_notes_beside_them(folder, place, note, tags):
    rows = [[*row[:place], note(at), *row[place:]] for at, row in enumerate(FLAGS.astype(int))]
    header = ["file", *NAMES[:place], "Field notes", *NAMES[place:]]
    data = Dataset.load(listing(folder, rows, header), tags=tags)
    assert (data.labels.tolist(), data.describe()["ignored_columns"]) == (LISTS, ["Field notes"])


@pytest.mark.parametrize("note", ["", "dim"])
def test_notes_do_not_hide_the_one_column_of_labels(folder, note):
    path = listing(folder, [["oak", note], ["ash", ""]], ["file", "tree", "notes"])
    assert Dataset.load(path).labels.tolist() == ["oak", "ash"]


def test_another_column_of_words_beside_flags_may_be_the_labels(folder):
    path = listing(folder, [[*row, "oak"] for row in FLAGS.astype(int)], ["file", *NAMES, "tree"])
    with pytest.raises(ValueError, match=r'"tree" may hold the labels.*name it "notes"'):
        Dataset.load(path, tags=" ")


@pytest.mark.parametrize("ends_early", [False, True])
@pytest.mark.parametrize("suffix", [".png", ""])
def test_an_empty_flag_is_0_among_tags(folder, suffix, ends_early):
    path = listing(folder, np.where(FLAGS, "1", ""), ["file", *NAMES], suffix=suffix)
    if ends_early:
        path.write_text("\n".join(line.rstrip(",") for line in path.read_text().splitlines()))
    assert Dataset.load(path, tags=" ", image_folder=folder).labels.tolist() == LISTS
    if suffix:
        with pytest.raises(ValueError, match="If these columns are tags and that means 0"):
            Dataset.load(path)


def test_columns_are_tags_unless_one_row_alone_is_odd(folder):
    path = listing(folder, FLAGS.astype(int), ["file", *NAMES])
    assert Dataset.load(path).labels.tolist() == LISTS
    path = listing(folder, [*np.eye(3, dtype=int).repeat(9, axis=0), [1, 0, 1]], ["file", *NAMES])
    with pytest.raises(
        ValueError, match=r"sample 28 has a 1 under 'blue' and 'red'\. If they are tags"
    ):
        Dataset.load(path)
    assert Dataset.load(path, tags=" ").labels[-2:].tolist() == [["red"], ["blue", "red"]]


@pytest.mark.parametrize("labels", [LISTS, list(map(set, LISTS)), FLAGS, FLAGS * 1.0])
def test_arrays_are_described_and_learned(labels):
    data = Dataset(IMAGES, labels)
    facts = data.describe()
    assert [tag["count"] for tag in facts["tags"]] == FLAGS.sum(axis=0).tolist()
    assert (facts["classes"], facts["target_shape"]) == (None, None)
    assert data[FLAGS.sum(axis=1) == 1].describe()["classes"] is None
    assert "3 tags" in repr(data)
    recipe = auto.choose(data, epochs=15)
    recipe.train()
    assert recipe.cnn.evaluate(recipe.validation).f1 > 0.95


def test_rows_of_0_and_1_can_still_be_regressed_on():
    assert auto.choose(Dataset(IMAGES, FLAGS * 1.0), regress=True).cnn.classes is None


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_tag_is_on_both_sides_of_a_split(seed):
    data = Dataset(IMAGES, [[*tags, "rare"] if at < 5 else tags for at, tags in enumerate(LISTS)])
    sides = data.split(0.2, seed=seed)
    assert [sum("rare" in tags for tags in side.labels) for side in sides] == [4, 1]


def test_the_commands(folder, tmp_path):
    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)))

    path, model = listing(folder, [[" ".join(tags)] for tags in LISTS]), tmp_path / "m.cnn"
    assert '--tags " "' in run("train", path, "-o", model).stderr
    assert f"green       {FLAGS[:, 1].sum()}" in run("info", path, "--tags", " ").stdout
    assert run("train", path, "-o", model, "--tags", " ").exit_code == 0
    assert "tags: blue, green, red" in run("info", model).stdout
    figures = json.loads(run("evaluate", model, path, "--tags", " ", "--json").stdout)
    assert [(tag["label"], tag["f1"]) for tag in figures["classes"]] == [
        (name, 1) for name in NAMES
    ]
    rows = csv.DictReader(io.StringIO(run("predict", model, path, "--probabilities").stdout))
    assert rows.fieldnames == ["file", "tags", "confidence", "p(blue)", "p(green)", "p(red)"]
    assert [row["tags"].split() for row in rows] == LISTS
    assert [
        row["tags"] for row in json.loads(run("predict", model, path, "--json").stdout)
    ] == LISTS
