"""Lists of image files."""

import pandas as pd
import pytest
from shaded import fill, shades

from cnnrs import Dataset


def listed(folder, files, text, **options):
    """Load a list beside files whose shades count from 0."""
    images = {name: shade for shade, name in enumerate(files.split())}
    if "image_folder" in options:
        options["image_folder"] = folder / options["image_folder"]
    return Dataset.load(fill(folder, images | {"list.csv": text.encode()}) / "list.csv", **options)


def rows(names):
    return "file,label\n" + "".join(
        f"{name},{'xy'[at % 2]}\n" for at, name in enumerate(names.split())
    )


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ("file,label\ntrain/b 1.png,cat\ntrain/a.png,dog", {}, ["cat", "dog"]),
        ("b 1.png,3\na.png,4", {}, [3, 4]),
        ("My pets\nkind;photo\ncat;train\\b 1.png\ndog;A.PNG", {}, ["cat", "dog"]),
        (",file,age,Label\n0,b 1.png,3,x\n1,a.png,4,y", {}, ["x", "y"]),
        ("file,age,kind\nb 1.png,3.5,x\na.png,4,y", {"label_index": "age"}, [3.5, 4]),
        ("file,label\nC:\\pets\\b 1.png,1\n/gone/a.png,2", {}, [1, 2]),
        ("id,breed\nb 1,cat\na,dog", {"file_column": "id"}, ["cat", "dog"]),
        ("file\nb 1.png\na.png", {}, None),
    ],
)
def test_a_list_of_files(tmp_path, text, options, labels):
    files = {"train/a.png": 1, "train/b 1.png": 2, "test/a.png": 9, "train.csv": text.encode()}
    data = Dataset.load(fill(tmp_path, files) / "train.csv", **options)
    assert shades(data) == [2, 1]
    assert (data.labels if labels is None else data.labels.tolist()) == labels


def test_faults_in_a_list_of_files(tmp_path):
    fill(tmp_path, {"x/a.png": 1, "y/a.png": 2, "list.csv": b"a.png,1\ngone.png,2"})
    with pytest.raises(ValueError, match="Pass image_folder"):
        Dataset.load(tmp_path / "list.csv")
    with pytest.raises(ValueError, match=r"gone\.png: No such file"):
        Dataset.load(tmp_path / "list.csv", image_folder=tmp_path / "y")
    with pytest.raises(ValueError, match='label_index="age"'):
        Dataset.load(fill(tmp_path, {"b.csv": b"file,age,kind\nx/a.png,3,cat"}) / "b.csv")


@pytest.mark.parametrize(
    ("files", "names", "options"),
    [
        ("cat/1.png dog/1.png", r"D:\pets\cat\1.png D:\pets\dog\1.png", {}),
        ("cat/1.png dog/1.png", "../input/pets/cat/1.png ../input/pets/dog/1.png", {}),
        ("all/cat/1.png all/dog/1.png", "cat/1.png dog/1.png", {}),
        ("all/cat/1.png all/dog/1.png", "/x/cat/1.png /x/dog/1.png", {"image_folder": "all"}),
        ("all/1.png all/2.png", "all/1.png all/2.png", {"image_folder": "all"}),
        ("train/a/1.png train/b/1.png test/a/1.png", "/x/train/a/1.png /x/train/b/1.png", {}),
        ("1.png 2.png", "/x/a/1.png /x/b/2.png", {}),
        ("a/1.png a/2.png b/3.png b/4.png", "1.png 2.png 3.png 4.png", {}),
        ("x/1.png x/2.png x/3.png y/4.png", "1.png 2.png 3.png 4.png", {}),
        ("train/1.png test/2.png", "1.png 2.png", {"image_folder": "."}),
        ("all/1.png all/2.png all/old/1.png", "1 2", {"image_folder": "all"}),
    ],
)
def test_files_that_moved_together_are_found(tmp_path, files, names, options):
    data = listed(tmp_path, files, rows(names), **options)
    assert shades(data) == list(range(len(names.split())))


@pytest.mark.parametrize(
    ("files", "names", "options"),
    [
        ("train/cat/0.png test/cat/1.png", "train/cat/0.png train/cat/1.png", {}),
        ("train/cat/0.png 1.png", "train/cat/0.png train/cat/1.png", {}),
        ("train/cat/0.png cat/1.png", "train/cat/0.png train/cat/1.png", {}),
        ("cat/0.png old/cat/1.png", "cat/0.png cat/1.png", {}),
        ("b1/7.png", r"D:\scans\b1\7.png D:\scans\b2\7.png", {}),
        ("b1/7.png b1/8.png", "/scans/b1/7.png /scans/b2/8.png", {}),
        ("b1/7.png 8.png", "/scans/b1/7.png /scans/b2/8.png", {}),
        ("0.png old/1.png", "0.png 1.png", {}),
        ("all/0.png all/old/1.png", "0 1", {"image_folder": "all"}),
        ("train/0.png train/1.png test/2.png", "0.png 1.png 2.png", {}),
        ("a/0.png a/1.png a/2.png b/3.png", "0.png 1.png 2.png 3.png", {}),
        ("train/a/0.png train/a/1.png", "train/a/0.png test/a/1.png", {"image_folder": "train"}),
    ],
)
def test_an_absent_file_is_never_replaced_by_a_namesake(tmp_path, files, names, options):
    with pytest.raises(ValueError, match=r"1 of \d images cannot be read.*\n.*No such file"):
        listed(tmp_path, files, rows(names), **options)
    data = listed(tmp_path, files, rows(names), skip_broken=True, **options)
    assert shades(data) == list(range(len(names.split()) - 1))


@pytest.mark.parametrize(
    ("files", "names"),
    [("test/a/1.png test/a/2.png", "train/a/1.png train/a/2.png"), ("7.png", "/a/7.png /b/7.png")],
)
def test_a_list_of_nothing_but_namesakes_is_refused(tmp_path, files, names):
    with pytest.raises(ValueError, match="2 of 2 images cannot be read"):
        listed(tmp_path, files, rows(names))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,label\n10,1\n7,0", {}),
        ("10,1\n7,0", {}),
        ("id,label\n10.0,1.0\n7.0,0.0", {}),
        ("1,10\n0,7", {"label_index": 0}),
        ("id_code,diagnosis\n10,1\n7,0", {}),
        ("has_cactus,Id\n1,10\n0,7", {}),
        (",index,image_id,target\n0,0,10,1\n1,1,7,0", {}),
        ("lesion_id,image_id,dx,age\n3,10,1,50\n3,7,0,60", {"label_index": "dx"}),
        ("image_name,patient_id,target\n10,7,1\n7,7,0", {"label_index": "target"}),
        ("scan,category_id\n10,1\n7,0", {"file_column": "scan"}),
        ("scan,label\n10,1\n7,0", {}),
    ],
)
def test_with_an_image_folder_ids_are_files(tmp_path, text, options):
    data = listed(tmp_path, "train/7.png train/10.jpg 7.png", text, image_folder="train", **options)
    assert (shades(data), data.labels.tolist()) == ([1, 0], [1, 0])


@pytest.mark.parametrize("header", ["id,breed\n", "Image,Kind\n", ""])
def test_ids_and_labels_may_both_be_words(tmp_path, header):
    text = header + "0a1f,pug\nb2e,collie"
    data = listed(tmp_path, "all/0a1f.png all/b2e.png", text, image_folder="all")
    assert (shades(data), data.labels.tolist()) == ([0, 1], ["pug", "collie"])
    with pytest.raises(ValueError, match="pass image_folder"):
        Dataset.load(tmp_path / "list.csv")


@pytest.mark.parametrize(
    "classes",
    [
        ["cat", "big dog", "fox"],
        ["class", "target"],
        [3, 1, 2],
        list(range(26)),
        [f"sign {n}" for n in range(20)],
    ],
)
@pytest.mark.parametrize("form", ["roboflow", "booleans", "floats"])
def test_a_column_for_each_class(tmp_path, classes, form):
    labels = classes[::-1] + classes[:1]
    files = [f"{at}.png" for at in range(len(labels))]
    frame = pd.get_dummies(pd.Series(labels))[classes].set_axis(files).rename_axis("filename")
    text = {
        "roboflow": frame.astype(int).to_csv().replace(",", ", "),
        "booleans": frame.reset_index().to_csv(),
        "floats": frame.astype(float).to_csv(sep=";"),
    }[form]
    assert listed(tmp_path, " ".join(files), text).labels.tolist() == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,a,b\n0.png,1,0\n1.png,1,1", "sample 2 has a 1 under 'a' and 'b'"),
        ("file,a,b\n0.png,0,0\n1.png,0,1", "sample 1 has a 1 under none"),
        ("file,a,b\n" + "0.png,0,1\n" * 70 + "1.png,0,2", 'line 72, column 3.*"2" is not 0 or 1'),
        ("file,a,b\n0.png,NA,1\n1.png,0,1\n1.png,0,1", 'line 2, column 2.*"NA" marks a missing'),
        ("file,kind,female,male\n0.png,x,1,0\n1.png,y,0,1", 'label_index="kind"'),
    ],
)
def test_columns_that_are_not_one_class_a_sample(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        listed(tmp_path, "0.png 1.png", text)


def test_a_roboflow_folder_is_read_through_its_list(tmp_path):
    text = b"filename, cat, dog\nb.jpg, 1, 0\na.jpg, 0, 1\n"
    data = Dataset.load(fill(tmp_path, {"a.jpg": 1, "b.jpg": 2, "c.jpg": 3, "_classes.csv": text}))
    assert (shades(data), data.labels.tolist()) == ([2, 1], ["cat", "dog"])
    assert [file["path"] for file in data.describe()["skipped"]] == [str(tmp_path / "c.jpg")]
    assert (data.describe()["passed_over"], data.sources) == ({}, [tmp_path / "_classes.csv"])


def test_one_file_under_two_labels_is_reported(tmp_path):
    with pytest.warns(UserWarning, match=r"two labels:\n.*0\.png is 'x', but .*0\.png is 'y'"):
        listed(tmp_path, "0.png 1.png", rows("0.png ./0.png 1.png"))
