"""Delimited text, in the forms that people and programs save it."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from cnnrs import Dataset

PIXELS = [[0, 12, 255, 3], [1, 25, 130, 4], [9, 8, 7, 0]]
LABELS = [7, 2, 10]
HEADER = "label,p0,p1,p2,p3\n"
BODY = "7,0,12,255,3\n2,1,25,130,4\n10,9,8,7,0\n"
CLEAN = HEADER + BODY
LABEL_LAST = "0,12,255,3,7\n1,25,130,4,2\n9,8,7,0,10\n"
NO_LABELS = "0,12,255,3\n1,25,130,4\n9,8,7,0\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *args, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Dataset.load(path, *args, **options)

    return load


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def quoted(line, between=","):
    return between.join(f'"{cell}"' for cell in line.split(","))


def assert_holds(data, labels=LABELS):
    assert data.images.dtype == np.uint8
    assert data.images.tolist() == PIXELS
    assert (None if data.labels is None else data.labels.tolist()) == labels


FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": each_line(CLEAN, lambda line: "".join(f"{c:>7}" for c in line.split(","))),
    "space after comma": CLEAN.replace(",", ", "),
    "quotes": each_line(CLEAN, quoted),
    "quotes and spaces": each_line(CLEAN, lambda line: quoted(line, ", ")),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n") + ",,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + BODY.replace("\n", ",\n"),
    "title": "Digits, scanned in 2024\n\n" + CLEAN,
    "title padded by a spreadsheet": "Digits,,,,\nRows,3,,,\n" + CLEAN,
    "export details": "Size,2,2\n" + CLEAN,
    "title in latin-1": "Données\n".encode("latin-1") + CLEAN.encode(),
    "title above spaces": "My 3 digits\n" + CLEAN.replace(",", " "),
    "excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": ",top,top,bottom,bottom\n" + CLEAN,
    "capitals": CLEAN.upper(),
    "savetxt header": "# " + CLEAN,
    "label last": "p0,p1,p2,p3,Label\n" + LABEL_LAST,
    "sorted columns": "label,p1,p10,p11,p2\n7,0,255,3,12\n2,1,130,4,25\n10,9,7,0,8\n",
    "numbers as names": "0,1,2,3,label\n" + LABEL_LAST,
    "points": HEADER + each_line(BODY, lambda line: line.replace(",", ".0,") + ".0"),
    "decimal commas": HEADER.replace(",", ";") + BODY.replace(",", ",0;"),
    "exponents": HEADER
    + each_line(BODY, lambda line: ",".join(f"{int(c):.18e}" for c in line.split(","))),
    "pandas index": ",label,p0,p1,p2,p3\n0,7,0,12,255,3\n1,2,1,25,130,4\n2,10,9,8,7,0\n",
    "r row names": HEADER + '"1",7,0,12,255,3\n"2",2,1,25,130,4\n"3",10,9,8,7,0\n',
    "ids": "ID," + HEADER + each_line(BODY, lambda line: "5," + line),
    "notes": HEADER.replace("\n", ",note\n") + '7,0,12,255,3,"a, b"\n2,1,25,130,4\n10,9,8,7,0,\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(load, form):
    assert_holds(load(FORMS[form]))


@pytest.mark.parametrize(
    ("content", "label_index"),
    [
        (BODY, 0),
        (BODY, "first"),
        ("A title\n" + BODY, 0),
        (LABEL_LAST, 4),
        (LABEL_LAST, np.int64(4)),
        (LABEL_LAST, "last"),
        (CLEAN.replace("label", "Digit"), "digit"),
        (CLEAN.replace("label", "Étiquette"), "Étiquette"),
        ("class,400,410,420,430\n" + BODY, 0),
        (FORMS["pandas index"], 0),
        (FORMS["pandas index"], "first"),
        (FORMS["ids"], "first"),
    ],
)
def test_label_index(load, content, label_index):
    assert_holds(load(content, None, label_index))


@pytest.mark.parametrize(
    "names",
    [
        "t-4,t-3,t-2,t-1",
        "t-3,t-2,t-1,t",
        "1001,1000,999,998",
        "w400.125,w400.25,w400.5,w401",
        "1e-05,0.0001,0.001,0.01",
        "p2,p0,p3,p1",
        "x1,y1,x2,y2",
        "x,x.1,x.2,x.3",
    ],
)
def test_columns_keep_the_file_s_order(load, names):
    assert_holds(load(f"label,{names}\n{BODY}"))
    assert_holds(load(f"class,{names}\n{BODY}", label_index=0))


@pytest.mark.parametrize("pattern", ["pixel{}", "{}", "{}nm", "1x{}", "w{}.5"])
@pytest.mark.parametrize("numbers", [range(12), range(950, 1100, 25)])
def test_alphabetical_order_is_undone(load, pattern, numbers):
    frame = pd.DataFrame({pattern.format(n): [n, 0] for n in numbers}).assign(label=["a", "b"])
    assert load(frame.sort_index(axis=1).to_csv(index=False)).images[0].tolist() == list(numbers)


@pytest.mark.parametrize(
    "name", ["sample_id", "PatientID", "id_code", "subject", "time", "fold5", "...1", "level_0"]
)
def test_no_other_column_is_a_value_beside_numbered_ones(load, name):
    lines = [f"{name},{HEADER}", *(f"{n},{line}\n" for n, line in enumerate(BODY.split()))]
    assert_holds(data := load("".join(lines)))
    assert data.describe()["ignored_columns"] == [name]


def test_ids_are_neither_values_nor_labels(load):
    ids = "".join(f"{n},{line}\n" for n, line in enumerate(NO_LABELS.split()))
    for header in "sample_id,p0,p1,p2,p3", "Sample ID,a,b,c,grid", "X,X1,X2,X3,X4":
        assert_holds(load(f"{header}\n{ids}"), labels=None)
    text = "".join(f"{n},{line}\n" for n, line in enumerate(BODY.split()))
    assert_holds(load(f"sample_id,kind,p0,p1,p2,p3\n{text}", label_index="first"))
    assert_holds(load(f"p0,p1,p2,p3,kind_id\n{LABEL_LAST}", label_index="last"))


@pytest.mark.parametrize("classes", [["cat", "dog", "fox"], ["label_0", "label_1", "label_2"]])
def test_a_column_for_each_class_beside_values(load, classes):
    frame = pd.DataFrame(PIXELS).add_prefix("p").join(pd.get_dummies(classes[::-1]))
    assert_holds(load(frame.to_csv(index=False)), classes[::-1])


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1252", "café €"), ("mac_roman", "é"), ("cp932", "猫"), ("utf-16-le", "é"), ("utf-8", "é")],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_named_encoding(load, encoding, label, pack):
    content = (HEADER + f"{label},1,2,3,4\r\n" * 9000).encode(encoding)
    assert load(pack(content), encoding=encoding).labels.tolist() == [label] * 9000


def test_javacnn_files(load):
    assert_holds(load(LABEL_LAST, ",", 4))
    assert_holds(load(NO_LABELS, ",", -1), labels=None)


def test_files_without_labels(load):
    assert_holds(load("p0,p1,p2,p3\n" + NO_LABELS), labels=None)
    assert_holds(load("Size,2,2\np0,p1,p2,p3\n" + NO_LABELS), labels=None)
    assert_holds(load(NO_LABELS), labels=None)
    assert load(BODY).images.shape == (3, 5)


@pytest.mark.parametrize("name", ["label", "class", "target"])
def test_a_label_column_is_no_pixel_when_labels_are_not_wanted(load, name):
    data = load(CLEAN.replace("label", name), label_index=-1)
    assert_holds(data, labels=None)
    assert data.describe()["ignored_columns"] == [name]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("labelled", [False, True])
def test_what_pandas_writes(tmp_path, index, labelled):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 9))
    frame = pd.DataFrame(pixels)
    (frame.assign(label=list("abcab")) if labelled else frame).to_csv(tmp_path / "a", index=index)
    data = Dataset.load(tmp_path / "a")
    np.testing.assert_array_equal(data.images, pixels)
    assert data.labels.tolist() == list("abcab") if labelled else data.labels is None


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["cat", "big dog", '"a, b"'], ["cat", "big dog", "a, b"]),
        (["caf\u00e9", "cafe\u0301", " 猫 "], ["café", "café", "猫"]),
        (["7.0", "07", "+7"], [7, 7, 7]),
        (["0.1", "-2", "1e-3"], [0.1, -2, 0.001]),
        (["4e00", "na", "None"], ["4e00", "na", "None"]),
        (["1.1", "1.10", "x"], ["1.1", "1.10", "x"]),
        (["007", "7", '"1,5"'], [7, 7, 1.5]),
        (["007", '"1,5"', "V7"], ["007", "1,5", "V7"]),
        (["a", "A", "1.0"], ["a", "A", "1.0"]),
        (["target", "clutter", "target"], ["target", "clutter", "target"]),
    ],
)
def test_kinds_of_label(load, cells, labels):
    lines = zip(cells, NO_LABELS.splitlines(), strict=True)
    assert_holds(load("".join(f"{cell},{line}\n" for cell, line in lines), None, 0), labels)


def test_labels_with_numbers_do_not_make_spaces_the_separator(load):
    assert load("type 1\t5\ntype 2\t6\n", None, 0).labels.tolist() == ["type 1", "type 2"]


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("1,5;2\n-3;4,25\n", {}, [[1.5, 2], [-3, 4.25]]),
        ("1.5;2\n-3;4.25\n", {}, [[1.5, 2], [-3, 4.25]]),
        ('"1,5",2\n3,256\n', {}, [[1.5, 2], [3, 256]]),
        ("1,250\t2\n", {"decimal": ","}, [[1.25, 2]]),
        ("1.250;2\n", {"decimal": "."}, [[1.25, 2]]),
        ("0,1,2,3\n4,5,6,7\n", {}, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("0,1,2\n5,5,5\n", {"header": False}, [[0, 1, 2], [5, 5, 5]]),
        ("0,1,2\n5,5,5\n", {"header": True}, [[5, 5, 5]]),
        ("x,y,z\n1,2,3\n", {}, [[1, 2, 3]]),
        ("5\n6\n", {}, [[5], [6]]),
    ],
)
def test_values(load, content, options, values):
    assert load(content, **options).images.tolist() == values


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "1,2,3\n", {}, "line 5, column 4: the line has 3 cells, but the header has 5"),
        (CLEAN + "1,2,3,4,5,6\n", {}, "line 5, column 6: the line has 6 cells"),
        ("1,2,3\n" + BODY, {}, "line 1, column 4: the line has 3 cells, but other lines have 5"),
        (CLEAN.replace("25,", ","), {}, r'line 3, column 3 \("p1"\): the cell is empty'),
        (CLEAN.replace("3\n2", "\n2"), {}, "line 2, column 5.*empty"),
        (CLEAN.replace("\n2,", "\n,"), {}, "line 3, column 1.*empty"),
        (CLEAN.replace("\n2,", "\nNA,"), {}, "line 3, column 1.*missing"),
        ("label,a\ncat,1\nnan,2\ndog,3\n", {}, 'line 3, column 1.*"nan" marks a missing'),
        ("label,a\ncat,1\n<NA>,2\ndog,3\n", {}, "line 3, column 1.*missing"),
        ("label,a\n" + "1.1,1\n1.10,2\n" * 3, {}, "1.1 and 1.10 may be one number or two"),
        ("label,a\ncafé,1\n".encode("cp1252"), {"encoding": "ascii"}, "not ascii text"),
        ("Größe,a\n1,1\n".encode("cp1252"), {"label_index": "Größe"}, "encoding="),
        (CLEAN.encode("utf-16-le"), {}, "encoding="),
        (CLEAN, {"encoding": "ansi-ish"}, "not an encoding"),
        (gzip.compress(CLEAN.encode())[:-9], {"encoding": "cp1252"}, "damaged or cut short"),
        ("kind,9,8,7,6,5,4,3,2\nx,1,5,2,6,1,1,0,3\n", {"label_index": 0}, "header=True"),
        (CLEAN + BODY * 3 + "x,1,1,1,1\n", {}, "'x' of sample 13 is not a number"),
        (BODY.replace("12", "oops"), {}, 'line 1, column 3: "oops" is not a number'),
        (CLEAN.replace("130", "inf"), {}, "line 3, column 4.*not a finite number"),
        ("0.5,1,2,3\n1,nan,2,3\n", {}, "line 2, column 2.*missing"),
        (CLEAN.replace("130", "1e39"), {}, "line 3, column 4.*not a finite number"),
        (CLEAN.replace("130", '"130'), {}, "line 3 opens a quote"),
        (CLEAN + CLEAN, {}, 'line 5, column 2.*"p0" is not a number'),
        (HEADER + "-,px,px,px,px\n" + BODY, {}, 'line 2, column 2.*"px" is not a number'),
        (CLEAN + "Total,10,45,392,7\n", {}, "row of totals"),
        ("label,a\ncat,1\nCat,2\ncat,3\n", {}, "'Cat' of sample 2 is nearly the same as 'cat'"),
        ("label,a\ncafé,1\n".encode("latin-1"), {}, "line 2, column 1.*as UTF-8.*encoding="),
        ("cat,1,2\ndog,3,4\n", {}, 'pass label_index="first"'),
        (CLEAN.replace("label", "class"), {}, 'label_index="class"'),
        (CLEAN.replace("label", "species"), {}, 'label_index="species"'),
        (CLEAN, {"label_index": 4}, 'points at the column "p3"'),
        (CLEAN, {"label_index": "kind"}, 'no column is named "kind"'),
        (BODY, {"label_index": "kind"}, "no header"),
        (BODY, {"label_index": 5}, "label_index is 5, but it has 5 columns"),
        (BODY, {"label_index": -2}, "label_index must be"),
        (BODY, {"separator": ", "}, "separator must be"),
        (BODY, {"separator": ";"}, "Check the separator"),
        (BODY, {"size": 2}, "pass label_index"),
        ("1,250\t2\n", {}, 'line 1 has "1,250".*decimal=","'),
        ("1.250;2\n", {}, 'line 1 has "1.250".*decimal="."'),
        ("1.250;2\n3,5;2\n", {}, 'line 1 has "1.250" and line 2 has "3,5"'),
        ("2;1 300;2\n", {}, "line 1, column 2.*thousands"),
        ("0,1,2\n5,5,5\n", {}, "header=True or header=False"),
        ("", {}, "it is empty"),
        (HEADER, {}, "a header but no samples"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "damaged or cut short"),
    ],
)
def test_faults_are_named(load, content, options, message):
    with pytest.raises(ValueError, match=f"^[^:]*data.csv: .*{message}"):
        load(content, **options)


def test_size_gives_rows_their_shape(load):
    assert load(CLEAN, size=2).images.shape == (3, 2, 2, 1)
    assert load(CLEAN, size=(1, 2), channels=2).images.shape == (3, 1, 2, 2)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_of_many_blocks(load, ending):
    table = np.random.default_rng(0).integers(0, 256, (200, 100))
    lines = [",".join(map(str, row)) for row in table] * 80
    data = load(ending.join(lines), ",", 0)
    assert data.images.dtype == np.uint8
    np.testing.assert_array_equal(np.c_[data.labels, data.images], np.tile(table, (80, 1)))

    lines[9000] = "1," + "0.5," * 99
    expected = data.images.astype(np.float32)
    expected[9000] = 0.5
    np.testing.assert_array_equal(load(ending.join(lines), ",", 0).images, expected)

    lines[15000] = lines[12000] = "1,x" + ",0" * 98
    with pytest.raises(ValueError, match="line 12001, column 2"):
        load(ending.join(lines), ",", 0)


@settings(deadline=None, derandomize=True, max_examples=150)
@given(
    table=arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=12))
    | arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, min_side=2),
        elements={"allow_nan": False, "allow_infinity": False},
    ),
    separator=st.sampled_from(",;\t "),
)
def test_what_numpy_saves_comes_back(tmp_path_factory, table, separator):
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    np.savetxt(path, table, "%d" if table.dtype == np.uint8 else "%.9e", separator)
    np.testing.assert_array_equal(Dataset.load(path, header=False).images, table)
