"""Masks as people save them, and how they are paired with images."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnnrs import Dataset
from cnnrs.data.mask_files import read_mask
from cnnrs.data.saving import save_mask

COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [0, 0, 255]], np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def discs(numbers, seed=0, shape=(48, 64)):
    """A mask with a disc for each number, none of them touching."""
    random, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    rows, columns = np.indices(shape)
    for number, cell in zip(numbers, random.permutation(12), strict=False):
        y, x = 8 + 16 * np.array(divmod(cell, 4)) + random.uniform(-1, 1, 2)
        mask[np.hypot(rows - y, columns - x) < random.uniform(4, 6.5)] = number
    return mask


def paletted(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(colours.tobytes())
    return image


def save(path, content, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = content if isinstance(content, Image.Image) else Image.fromarray(content)
    image.save(path, **options)


def folder_of(masks, root="set", suffix=".png", kind="masks", **options):
    for at, mask in enumerate(masks):
        save(f"{root}/images/{at}.png", np.full(np.shape(mask)[:2], at, np.uint8))
        save(f"{root}/{kind}/{at}{suffix}", mask, **options)
    return root


def same(found, wanted):
    assert len(found) == len(wanted)
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one, other)


def clear(mask, colour):
    return np.dstack([np.broadcast_to(np.uint8(colour), (*mask.shape, 3)), mask * 255])


BINARY = {
    "0 and 1": lambda mask: mask,
    "0 and 255": lambda mask: mask * 255,
    "16 bits": lambda mask: mask * np.uint16(65535),
    "1 bit": lambda mask: mask > 0,
    "white as RGB": lambda mask: np.dstack([mask * 255] * 3),
    "red": lambda mask: COLOURS[mask],
    "palette": paletted,
    "opaque RGBA": lambda mask: np.dstack([COLOURS[mask], np.full_like(mask, 255)]),
    "red on clear": lambda mask: clear(mask, COLOURS[1]),
    "black on clear": lambda mask: clear(mask, 0),
}


@pytest.mark.parametrize("forms", [[name] * 2 for name in BINARY] + [list(BINARY)], ids=str)
def test_two_classes_in_any_forms(forms):
    truth = [discs([1, 1], seed) for seed in range(len(forms))] + [discs([])]
    masks = [BINARY[form](mask) for form, mask in zip(forms, truth, strict=False)]
    pairs = Dataset.load(folder_of([*masks, truth[-1]])).pairs
    same(pairs.masks, truth)
    assert len(pairs.classes) == 2
    assert pairs.instances is None


SEVERAL = {
    "numbers": lambda mask: mask,
    "palette": paletted,
    "colours": lambda mask: COLOURS[mask],
}


@pytest.mark.parametrize("forms", [[name] * 3 for name in SEVERAL] + [list(SEVERAL)], ids=str)
def test_several_classes_come_back_as_they_were_saved(forms):
    truth = [discs(numbers, at) for at, numbers in enumerate([[1, 3], [1, 2, 3, 3], [2, 2]])]
    masks = [SEVERAL[form](mask) for form, mask in zip(forms, truth, strict=True)]
    pairs = Dataset.load(folder_of(masks)).pairs
    if forms[0] == "colours":
        assert pairs.classes == ["#000000", "#0000ff", "#008000", "#800000"]
        truth = [np.array([0, 3, 2, 1])[mask] for mask in truth]
    same(pairs.masks, truth)
    for suffix in (".png", ".tif"):
        save_mask(Path("out" + suffix), pairs.masks[0], json.loads(json.dumps(pairs.coding)))
        written, given = Image.open("out" + suffix), Image.open("set/masks/0.png")
        assert written.mode == given.mode
        same([written, written.convert("RGB")], [given, given.convert("RGB")])


def test_palettes_that_a_program_chose_count_by_colour():
    truth = [discs(numbers) for numbers in ([1, 2], [2, 3, 3], [3])]
    masks = [Image.fromarray(COLOURS[mask]).quantize(4) for mask in truth]
    same(Dataset.load(folder_of(masks)).pairs.masks, [np.array([0, 3, 2, 1])[m] for m in truth])


@pytest.mark.parametrize("values", [[0, 1, 2], [0, 128, 255], [0, 300, 4000], [1, 2, 3]])
def test_an_image_may_hold_only_one_of_the_classes(values):
    truth = [discs([1, 1]), discs([2])]
    pairs = Dataset.load(folder_of([np.uint16(values)[mask] for mask in truth])).pairs
    assert pairs.classes == values
    same(pairs.masks, truth)


def test_numbers_beside_colours_need_a_palette():
    with pytest.raises(ValueError, match=r"0.png holds class numbers and .*1.png holds colours"):
        Dataset.load(folder_of([discs([1, 2, 2]), COLOURS[discs([1, 2, 2])]]))


def test_imagej_masks_keep_their_stored_values():
    truth = discs([1, 1])
    folder_of([truth], suffix=".tif")
    tifffile.imwrite("set/masks/0.tif", truth * 255, photometric="miniswhite")
    pairs = Dataset.load("set").pairs
    same(pairs.masks, [truth])
    assert (pairs.classes, pairs.coding["suffix"]) == ([0, 255], ".tif")


def with_borders(mask):
    return np.where((mask == 0) & (np.roll(mask, 2, 0) + np.roll(mask, 2, 1) > 0), 255, mask)


@pytest.mark.parametrize("numbers", [[1, 1], [1, 2, 2]])
@pytest.mark.parametrize("form", list(SEVERAL))
def test_voc_borders_are_not_labelled(form, numbers):
    colours = np.zeros((256, 3), np.uint8)
    colours[:3], colours[255] = [[0, 0, 0], [0, 128, 0], [128, 0, 0]], (224, 224, 192)
    mask = with_borders(discs(numbers))
    saved = {"numbers": mask, "palette": paletted(mask, colours), "colours": colours[mask]}[form]
    same(Dataset.load(folder_of([saved])).pairs.masks, [mask.astype(np.int8)])


def test_255_alone_among_class_numbers_is_in_doubt():
    folder_of([discs([1, 2, 2]), discs([255])])
    with pytest.raises(ValueError, match=r"1.png holds only 0 and 255.*ignore=255"):
        Dataset.load("set")
    assert Dataset.load("set", ignore=255).pairs.classes == [0, 1, 2]


@pytest.mark.parametrize(
    ("form", "ignore"),
    [("numbers", 0), ("palette", 0), ("palette", "#000000"), ("colours", (0, 0, 0))],
)
def test_thin_scribbles(form, ignore):
    mask = np.zeros((20, 20), np.uint8)
    mask[2, 1:19], mask[np.arange(8, 14), np.arange(3, 9)] = 1, 2
    data = Dataset.load(folder_of([SEVERAL[form](mask), discs([])]), ignore=ignore)
    same(data.pairs.masks[:1], [mask.astype(int) - 1])
    assert data.describe()["unlabelled_pixels"] == 400 - 24 + 48 * 64


def test_labelled_points_are_no_strays():
    mask = np.zeros((20, 20), np.uint8)
    mask[2, 1:19:3], mask[8, 2:9:3], mask[15, 4] = 1, 2, 3
    assert len(Dataset([mask], masks=[COLOURS[mask]], ignore=0).pairs.classes) == 3


def test_a_clear_layer_with_black_on_it_is_scribbles():
    layer = np.zeros((8, 8, 4), np.uint8)
    layer[1], layer[5] = (0, 0, 0, 255), (255, 0, 0, 255)
    [mask] = Dataset.load(folder_of([layer])).pairs.masks
    assert mask[:, 0].tolist() == [-1, 0, -1, -1, -1, 1, -1, -1]


@pytest.mark.parametrize("table", [np.uint8([0, 255]), np.uint8([0, 128, 255]), COLOURS[[0, 3, 2]]])
@pytest.mark.parametrize("harm", ["bilinear", "lanczos", "jpeg 75", "jpeg 95"])
def test_smoothed_edges_are_ignored_and_counted(table, harm):
    numbers = [1, len(table) - 1] * 2
    truth = [discs(numbers, seed).repeat(3, 0).repeat(3, 1) for seed in range(3)]
    if harm.startswith("jpeg"):
        folder_of([table[mask] for mask in truth], suffix=".jpg", quality=int(harm[5:]))
    else:
        method = Image.Resampling[harm.upper()]
        smooth = [Image.fromarray(table[m]).resize((173, 131), method) for m in truth]
        truth = [np.array(Image.fromarray(mask).resize((173, 131), 0)) for mask in truth]
        folder_of(smooth)
    data = Dataset.load("set")
    found, truth = np.array(data.pairs.masks), np.array(truth)
    assert len(data.pairs.classes) == len(table)
    assert data.describe()["stray_pixels"] == (found < 0).sum() < 0.08 * found.size
    assert (found != truth)[found >= 0].mean() < 0.002


def test_a_few_stray_pixels_are_no_class_but_a_rare_class_is():
    colours = COLOURS[truth := discs([1, 1, 1])]
    rows, columns = np.nonzero((truth == 1) & (np.roll(truth, 1, 0) == 0))
    colours[rows[::4], columns[::4]] = (64, 0, 0)
    colours[0, 5:15], colours[46:, :2] = COLOURS[2], COLOURS[3]
    facts = Dataset.load(folder_of([colours])).describe()
    assert [row["label"] for row in facts["classes"]][1:] == ["#0000ff", "#008000", "#800000"]
    assert facts["stray_pixels"] == len(rows[::4])


def test_outlines_of_one_pixel_are_a_class():
    inside = discs([1, 1, 1]) > 0
    near = sum(np.roll(inside, step, axis) for step in (-1, 1) for axis in (0, 1)) > 0
    mask = np.select([inside, near], [255, 128]).astype(np.uint8)
    assert Dataset.load(folder_of([mask])).pairs.classes == [0, 128, 255]


@pytest.mark.parametrize(
    ("mask", "suffix", "words"),
    [
        (np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8), ".png", "a picture"),
        (np.random.default_rng(0).integers(9, 40, (48, 64), np.uint8), ".png", "no class"),
        (discs([1, 2]), ".jpg", "JPEG has blurred"),
        (discs([1]) * np.float32(0.5), ".tif", "holds fractions"),
    ],
)
def test_what_is_no_mask_is_named(mask, suffix, words):
    with pytest.raises(ValueError, match=rf"masks.0{suffix}.*{words}"):
        Dataset.load(folder_of([mask], suffix=suffix))


def test_numbered_objects_are_told_from_classes():
    truth = [discs(range(1, count + 1), count) for count in (2, 7, 0, 4)]
    data = Dataset.load(folder_of(truth))
    same(data.pairs.instances, truth)
    same(data.pairs.masks, [mask > 0 for mask in truth])
    assert data.describe()["objects"] == 13
    assert Dataset.load("set", instances=False).pairs.classes == list(range(8))
    for organs in ([[1, 2, 3, 4]] * 3, [[1], [1, 2]], [[1, 5], [2, 3, 4, 5], [3]]):
        masks = [discs(numbers) for numbers in organs]
        assert Dataset(masks, masks=masks).pairs.instances is None


def test_objects_that_may_be_classes_are_asked_about():
    masks = [discs(range(1, 11), seed) for seed in range(2)]
    with pytest.raises(ValueError, match=r"0.png is one piece.*instances=True"):
        Dataset.load(folder_of(masks))
    same(Dataset.load("set", instances=True).pairs.instances, masks)
    same(Dataset.load(folder_of(masks, "named", kind="instances")).pairs.instances, masks)


def test_parts_and_the_folders_beside_images():
    for part, count in [("train", 3), ("test", 2)]:
        folder_of([discs([255, 255])] * count, f"set/{part}")
        folder_of([discs([4, 9])] * count, f"set/{part}", kind="instances")
    assert Dataset.load("set/train").pairs.classes == [0, 255]
    assert len(Dataset.load("set", part="test")) == 2
    for data in (
        Dataset.load("set", part="train", masks="instances"),
        Dataset.load("set/train", masks="set/train/instances"),
        Dataset.load("set/train/images", masks="set/train/instances"),
    ):
        same(data.pairs.instances, [discs([1, 2])] * 3)
    with pytest.raises(ValueError, match="parts of a data set"):
        Dataset.load("set")


def test_parts_inside_the_images_folder_are_never_mixed():
    for name in ("train/a", "train/b", "val/a"):
        save(f"set/images/{name}.png", discs([]))
        save(f"set/masks/{name}.png", discs([1]))
    with pytest.raises(ValueError, match="holds the parts train, val"):
        Dataset.load("set")
    assert len(Dataset.load("set", part="validation")) == 1


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["1.jpg", "10.jpg", "1_1.jpg"], ["1_mask.png", "10.png", "1_1-Mask.tif"]),
        (["img_1.png", "img_2.png"], ["mask_1.png", "mask_2.png"]),
        (["21_training.tif", "22_training.tif"], ["21_manual1.gif", "22_manual1.gif"]),
        (["a_x.png", "b_x.png"], ["a_x_lesion.png", "b_x_lesion.png"]),
        (["c1_0000.png", "c2_0000.png"], ["c1.png", "c2.png"]),
        (["A.JPG", "b.jpg"], ["a.jpg.png", "B.png"]),
        (["a.png", "a.tif"], ["a.png", "a.tif"]),
        (["p/1.png", "q/1.png"], ["p/1.png", "q/1_gt.png"]),
    ],
)
def test_pairing_by_name(images, masks):
    for at, (image, mask) in enumerate(zip(images, masks, strict=True)):
        save(f"set/images/{image}", np.zeros((8 + at, 8), np.uint8))
        save(f"set/masks/{mask}", np.eye(8 + at, 8, dtype=np.uint8) * 255)
    # A wrong partner would have another size.
    assert len(Dataset.load("set")) == len(images)


def test_masks_among_their_images():
    for name in "ab":
        save(f"set/{name}.png", discs([9]))
        save(f"set/{name}_mask.png", discs([255]))
    assert [path.name for path in Dataset.load("set").paths] == ["a.png", "b.png"]
    assert len(Dataset.load("set", label_index=-1)) == 4


def test_faults_name_their_files():
    folder_of([discs([1])] * 5)
    Path("set/masks/1.png").unlink()
    with pytest.raises(ValueError, match=r"1.png: has no mask"):
        Dataset.load("set")
    save("set/masks/1.png", discs([1])[:40])
    Path("set/masks/2.png").write_bytes(Path("set/masks/2.png").read_bytes()[:60])
    with pytest.raises(
        ValueError, match=r"(?s)masks.1.png is 40 × 64, but .* 48 × 64.*masks.2.png"
    ):
        Dataset.load("set")
    data = Dataset.load("set", skip_broken=True)
    assert [path.stem for path in data.paths] == ["0", "3", "4"]
    assert len(data.describe()["skipped"]) == 2


def test_a_turned_photo_and_its_upright_mask():
    exif = Image.Exif()
    exif[0x0112] = 6
    save("set/images/a.jpg", np.zeros((64, 48), np.uint8), exif=exif)
    save("set/masks/a.png", discs([1]))
    assert Dataset.load("set").pairs.images[0].shape == (48, 64, 1)


def test_images_keep_their_sizes_and_depths():
    images = [np.full((9, 7), 3000, np.uint16), np.full((5, 6, 3), (1, 2, 3), np.uint8)]
    for at, image in enumerate(images):
        save(f"set/images/{at}.png", image)
        save(f"set/masks/{at}.png", np.eye(*image.shape[:2], dtype=np.uint8))
        save(f"clean/{at}.png", image)
    data = Dataset.load("set")
    same(data.pairs.images, [np.dstack([images[0]] * 3), images[1]])
    assert repr(data) == "<Dataset: 2 images of any × any × 3, with masks of 2 classes: 0, 1>"
    assert json.loads(json.dumps(data.describe()))["dtype"] == "uint16 and uint8"
    pairs = Dataset.load("set/images", targets="clean").pairs
    assert pairs.targets[1][0, 0].tolist() == pairs.images[1][0, 0].tolist() == [257, 514, 771]
    assert pairs.coding == {"dtype": "uint16", "channels": 3}


@pytest.mark.parametrize("trained", list(SEVERAL))
def test_a_test_set_that_lacks_a_class_keeps_the_models(trained):
    form = SEVERAL[trained]
    model = Dataset.load(folder_of([form(discs([1, 2, 3, 3]))], "train")).pairs
    [wanted] = model.masks[0][discs([1, 2, 3, 3]) == 2][:1]
    forms = {"numbers": ["palette"], "palette": ["numbers", "colours"], "colours": ["palette"]}
    for name in (trained, *forms[trained]):
        folder_of([SEVERAL[name](discs([2]))], "test")
        same(Dataset.load("test").pairs.matched(model.coding).masks, [discs([1]) * wanted])
        same(Dataset.load("test", coding=model.coding).pairs.masks, [discs([1]) * wanted])
    with pytest.raises(ValueError, match=r"0.png holds 77, which is not among the model's"):
        Dataset.load(folder_of([discs([77])], "test")).pairs.matched(model.coding)


@pytest.mark.parametrize("trained", ["0 and 1", "0 and 255", "red", "palette"])
def test_two_classes_match_in_any_form(trained):
    truth = discs([1, 1])
    coding = Dataset.load(folder_of([BINARY[trained](truth)], "train")).pairs.coding
    for form in BINARY.values():
        same(Dataset.load(folder_of([form(truth)], "test")).pairs.matched(coding).masks, [truth])


def test_arrays_keep_their_numbers_for_a_network_with_more_classes():
    masks = [discs([2]).astype(int), np.full((5, 5), -1)]
    pairs = Dataset(masks, masks=masks).pairs
    same(pairs.matched(None, 3).masks, masks)
    with pytest.raises(ValueError, match="mask 1 is 5 × 4, but its image is 5 × 5"):
        Dataset(masks, masks=[masks[0], masks[1][:, :4]])


def test_a_split_is_by_image_and_trains_on_every_class():
    masks = [discs([1, 1, 2] if at == 3 else [1, 1], at) for at in range(10)]
    data = Dataset([mask + 7 for mask in masks], masks=masks)
    for seed in range(8):
        training, held_out = pickle.loads(pickle.dumps(data.split(0.5, seed=seed)))
        assert (len(training), len(held_out)) == (5, 5)
        assert training.describe()["classes"][2]["count"] == 1
        same([image[..., 0] - 7 for image in held_out.pairs.images], held_out.pairs.masks)


def test_components_are_counted_by_value():
    save("m.png", discs([1, 2, 2, 2]))
    assert read_mask("m.png").euler_numbers()[1:].tolist() == [1, 3]
