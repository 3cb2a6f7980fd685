"""One image file at a time: modes, depths, rotation and preparation."""

import dataclasses
import json
import re
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageOps
from toys import run_python

from cnnrs import Dataset, datasets
from cnnrs.data import Preparation, is_image_source, prepare_images

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (6, 8, 3), np.uint8)
DEEP = RANDOM.integers(0, 65536, (6, 8, 5), np.uint16)
BYTES = Preparation(6, 8, 3)


def prepared(source, preparation=BYTES, **changes):
    return prepare_images(source, dataclasses.replace(preparation, **changes))[0]


def on_white(colour, alpha, white):
    return colour * (alpha / white) + (white - alpha)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[(mode, "png") for mode in ("1", "L", "P", "RGB")],
        *[(mode, "tif") for mode in ("1", "L", "P", "RGB", "CMYK")],
        *[("RGB", suffix) for suffix in ("bmp", "ppm")],
        ("P", "gif"),
    ],
)
def test_modes(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path := tmp_path / f"a.{suffix}")
    for source in path, image, Image.open(path):
        np.testing.assert_array_equal(prepared(source), image.convert("RGB"))
        np.testing.assert_array_equal(prepared(source, channels=1)[..., 0], image.convert("L"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_transparency_shows_a_white_page(tmp_path, suffix, channels):
    colour, alpha = RGB[..., :channels], RGB[::-1, :, :1]
    Image.fromarray(stored := np.dstack([colour, alpha])).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(
        prepared(path, channels=channels), on_white(colour, alpha, 255), atol=0.51
    )
    np.testing.assert_array_equal(prepared(path, channels=channels + 1), stored)


@pytest.mark.parametrize(("mode", "key"), [("L", 0), ("P", 0), ("RGB", (0, 0, 0))])
def test_a_transparent_colour(tmp_path, mode, key):
    Image.new(mode, (8, 6)).save(tmp_path / "a.png", transparency=key)
    assert (prepared(tmp_path / "a.png", channels=1 if mode == "L" else 3) == 255).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["png", "jpg", "tif", "16-bit tif", "16-bit colour tif"])
def test_exif_rotation(tmp_path, orientation, kind):
    path = tmp_path / f"a.{kind[-3:]}"
    pixels = np.dstack([RGB[:, :6, 0]] * 3) if kind == "16-bit tif" else RGB[:, :6]
    image = Image.fromarray(pixels)
    image.getexif()[274] = orientation
    if kind.startswith("16"):
        deep = pixels.astype(np.uint16) * 257
        tags = [(274, "H", 1, orientation)]
        tifffile.imwrite(path, deep if "colour" in kind else deep[..., 0], extratags=tags)
    else:
        image.save(path, exif=image.getexif())
    upright = ImageOps.exif_transpose(Image.open(path) if kind == "jpg" else image)
    np.testing.assert_array_equal(prepared(path, width=6), upright)


def test_a_pil_image_is_left_as_it_was():
    image = Image.fromarray(RGB)
    image.getexif()[274] = 6
    np.testing.assert_array_equal(prepared(image, height=8, width=6), np.rot90(RGB, -1))
    np.testing.assert_array_equal(image, RGB)


def png(path, pixels):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def jpeg_2000(path, pixels, **options):
    path.write_bytes(imagecodecs.jpeg2k_encode(pixels.squeeze().copy(), reversible=True, **options))


DEEP_FILES = {
    "grey jpeg 2000": (lambda p: jpeg_2000(p, DEEP[..., 0]), DEEP[..., :1]),
    "colour jpeg 2000": (lambda p: jpeg_2000(p, DEEP[..., :3]), DEEP[..., :3]),
    "grey png": (lambda p: png(p, DEEP[..., 0]), DEEP[..., :1]),
    "colour png": (lambda p: png(p, DEEP[..., :3]), DEEP[..., :3]),
    "alpha png": (lambda p: png(p, DEEP[..., :4]), on_white(DEEP[..., :3], DEEP[..., 3:4], 65535)),
    "grey pgm": (lambda p: Image.fromarray(np.int32(DEEP[..., 0])).save(p, "PPM"), DEEP[..., :1]),
    "grey tiff": (lambda p: tifffile.imwrite(p, DEEP[..., 0]), DEEP[..., :1]),
    "big-endian": (lambda p: tifffile.imwrite(p, DEEP[..., 0], byteorder=">"), DEEP[..., :1]),
    "white is zero": (
        lambda p: tifffile.imwrite(p, DEEP[..., 0], photometric="miniswhite"),
        65535 - DEEP[..., :1],
    ),
    "colour tiff": (lambda p: tifffile.imwrite(p, DEEP[..., :3], compression="lzw"), DEEP[..., :3]),
    "alpha tiff": (
        lambda p: tifffile.imwrite(p, DEEP[..., :4], photometric="rgb", extrasamples=[2]),
        on_white(DEEP[..., :3], DEEP[..., 3:4], 65535),
    ),
    "five samples": (
        lambda p: tifffile.imwrite(p, DEEP, photometric="minisblack", planarconfig="contig"),
        DEEP,
    ),
    "imagej channels": (lambda p: tifffile.imwrite(p, DEEP.transpose(2, 0, 1), imagej=True), DEEP),
    "pages": (lambda p: tifffile.imwrite(p, DEEP.transpose(2, 0, 1)[:2]), DEEP[..., :2]),
    "float": (lambda p: tifffile.imwrite(p, np.float32(DEEP[..., 0] / 65535)), DEEP[..., :1]),
    "double": (lambda p: tifffile.imwrite(p, DEEP[..., 0] / 65535), DEEP[..., :1]),
    "bytes": (lambda p: png(p, RGB), RGB * 257.0),
}


@pytest.mark.parametrize("kind", DEEP_FILES)
def test_depth_is_kept_or_brought_to_scale(tmp_path, kind):
    write, expected = DEEP_FILES[kind]
    write(path := tmp_path / "a.tif")
    for white, dtype, step in [(65535, np.uint16, 1), (255, np.uint8, 1), (1, np.float32, 1e-6)]:
        image = prepared(path, channels=expected.shape[2], white=white)
        assert image.dtype == dtype
        np.testing.assert_allclose(image, expected * (white / 65535), atol=0.51 * step, rtol=0)


@pytest.mark.parametrize("kind", ["colour png", "colour tiff", "colour jpeg 2000"])
def test_files_that_need_imagecodecs_ask_for_it_and_are_not_skipped(tmp_path, kind):
    DEEP_FILES[kind][0](tmp_path / "a.tif")
    DEEP_FILES["five samples"][0](tmp_path / "b.tiff")
    script = """
        sys.modules["imagecodecs"] = None
        print(Dataset.load(sys.argv[1] + "/b.tiff").images.shape)
        try:
            Dataset.load(sys.argv[1], skip_broken=True)
        except ValueError as error:
            print(error)
    """
    shape, error = run_python(script, tmp_path)
    assert shape == "(1, 6, 8, 5)"
    assert re.search(r"a\.tif: .*\[tiff\]", error)


def test_heic_is_read_upright_or_asks_for_its_extra(tmp_path, monkeypatch):
    image = Image.fromarray(RGB[:2, :2]).resize((96, 64), Image.Resampling.NEAREST)
    image.getexif()[274] = 6
    photo = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
    photo.save(path := tmp_path / "a.HEIC", quality=-1, chroma=444, exif=image.getexif().tobytes())
    upright = np.rot90(np.asarray(image), -1)
    np.testing.assert_allclose(prepared(path, height=96, width=64), upright, atol=3)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r"a\.HEIC: .*\[heic\]"):
        prepared(path)


@pytest.mark.filterwarnings("ignore:.*EXIF", "ignore:Truncated")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    "odd",
    [
        (283, 2, 2, b"x"),  # Text for a fraction
        (296, 11, 1, struct.pack("<f", 2.5)),  # A float for an integer
        (306, 3, 1, b"\7"),  # An integer for a date
        (34665, 4, 1, b"\xff\xff"),  # More tags, past the end
    ],
)
def test_a_faulty_exif_tag_does_not_hide_the_rotation(tmp_path, suffix, odd):
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in [(274, 3, 1, b"\x08"), odd])
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", exif=exif)
    upright = np.rot90(np.asarray(Image.open(path)))
    np.testing.assert_array_equal(prepared(path, height=8, width=6), upright)


@pytest.mark.parametrize("bands", [1, 3])
def test_12_bit_jpeg_2000_keeps_its_values(tmp_path, bands):
    jpeg_2000(path := tmp_path / "a.jp2", pixels := DEEP[..., :bands] >> 4, bitspersample=12)
    np.testing.assert_array_equal(prepared(path, channels=bands, white=4095), pixels)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda p: tifffile.imwrite(p, np.float32(DEEP[..., 0])), "white is unknown"),
        (lambda p: tifffile.imwrite(p, np.full((2, 2), np.nan, np.float32)), "NaN"),
        (DEEP_FILES["five samples"][0], "5 channels"),
        (lambda p: p.write_bytes(b"P6 1 1 65535 " + bytes(6)), "16-bit colour PPM"),
        (lambda p: p.write_bytes(b"P5 60000 60000 255 "), "limit"),
        (lambda p: Image.fromarray(RGB).save(p, "EPS"), "PostScript"),
    ],
)
def test_images_that_cannot_be_prepared(tmp_path, write, message):
    write(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=rf"a\.tif: .*{message}"):
        prepared(tmp_path / "a.tif")


def test_resizing():
    image = Image.fromarray(RGB).resize((64, 43))
    np.testing.assert_array_equal(prepared(image), image.resize((8, 6), Image.Resampling.BILINEAR))
    # 20 / 0.95 is 21 rows, and so 31 columns. The margins of 0.5 and 5.5 round to even.
    cropped = np.asarray(image.resize((31, 21), Image.Resampling.BICUBIC))[0:20, 6:26]
    timm = Preparation(20, 20, 3, interpolation="bicubic", crop=0.95)
    np.testing.assert_array_equal(prepared(image, timm), cropped)


def test_a_large_jpeg_shrunk_while_decoding_stays_close(tmp_path):
    Image.fromarray(RGB).resize((800, 600)).save(path := tmp_path / "a.jpg")
    np.testing.assert_allclose(prepared(path), prepared(Image.open(path)), atol=2)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0, "optimize": 1}])
def test_small_jpegs_come_out_as_from_pillow(tmp_path, mode, options):
    Image.fromarray(RGB).convert(mode).save(path := tmp_path / "a.jpg", **options)
    np.testing.assert_array_equal(prepared(path), Image.open(path).convert("RGB"))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(ValueError, match="truncated"):
        prepared(path)


def test_small_jpegs_with_one_header_keep_their_own_pixels_and_rotation(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 3
    for at in range(40):
        options = {"exif": turned} if at % 7 == 3 else {"optimize": at % 2}
        Image.fromarray(np.roll(RGB, at, 0)).save(tmp_path / f"{at}.jpg", **options)
    data = Dataset.load(tmp_path)
    wanted = [ImageOps.exif_transpose(Image.open(path)) for path in data.paths]
    np.testing.assert_array_equal(data.images, wanted)


def test_a_small_jpeg_of_another_size_is_decoded_once(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(path := tmp_path / "a.jpg")
    calls, decode = [], Image.frombytes
    monkeypatch.setattr(Image, "frombytes", lambda *given: calls.append(1) or decode(*given))
    prepare_images(path, Preparation(200, 200, 3))
    assert len(calls) == 1


def test_what_is_an_image_source(tmp_path):
    image = Image.fromarray(RGB)
    assert all(map(is_image_source, ["a.png", tmp_path, image, [image, "a"], (tmp_path,)]))
    assert not any(map(is_image_source, [[], RGB, [RGB], [image, 1], None]))
    with pytest.raises(FileNotFoundError):
        prepared(tmp_path / "a.png")


def test_a_preparation_survives_json():
    preparation = Preparation(np.int64(5), 6, 3, 1, "bicubic", 0.95, "digit")
    assert Preparation.from_dict(json.loads(json.dumps(preparation.to_dict()))) == preparation


@pytest.mark.parametrize(
    "wrong",
    [
        {"height": 0},
        {"width": "6"},
        {"white": np.nan},
        {"crop": 2},
        {"style": []},
        {"keep": 1},
        {"other": 1},
    ],
)
def test_a_damaged_preparation_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Preparation.from_dict(BYTES.to_dict() | wrong)


STROKES = {
    0: [[(30 + 28 * np.sin(t), 50 + 50 * np.cos(t)) for t in np.linspace(0, 6.3, 40)]],
    1: [[(36, 0), (24, 100)]],
    4: [[(8, 0), (0, 52), (72, 50)], [(62, 0), (55, 100)]],
    7: [[(0, 3), (70, 0), (25, 100)]],
}


def photo(digit, pen, lighting):
    page = Image.new("L", (900, 700), 225)
    for stroke in STROKES[digit]:
        points = [(470 + 3 * x, 120 + 3 * y) for x, y in stroke]
        ImageDraw.Draw(page).line(points, 60, pen, "curve")
    ImageDraw.Draw(page).ellipse((100, 600, 106, 606), 60)
    y, x = np.mgrid[:700, :900]
    pixels = np.asarray(page, float)
    if lighting == "shadow":
        pixels = pixels * np.where(x + y / 2 > 700, 0.4, 1) * (1 - y / 2000)
    elif lighting == "dark corner":
        pixels = pixels * np.where(x + 2 * y < 200, 0.4, 1)
    elif lighting == "chalk":
        pixels = 255 - pixels
    pixels += np.random.default_rng(0).normal(0, 3, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize("digit", STROKES)
@pytest.mark.parametrize(
    ("pen", "lighting"), [(2, "shadow"), (30, "shadow"), (3, "dark corner"), (6, "chalk")]
)
def test_a_photographed_digit_looks_like_mnist(digit, pen, lighting):
    image = prepared(photo(digit, pen, lighting), Preparation(28, 28, style="digit"))[..., 0]
    assert image.max() == 255
    assert np.count_nonzero(image.any(axis=1)) == 20
    for profile in image.sum(axis=0), image.sum(axis=1):
        assert abs(np.average(np.arange(28), weights=profile) - 14) <= 0.51
    train, _ = datasets.mnist_sample()
    nearest = ((train.images - np.float32(image)) ** 2).sum(axis=(1, 2)).argmin()
    assert train.labels[nearest] == digit


def test_digits_that_already_look_like_mnist_stay_much_the_same():
    digits = datasets.mnist_sample()[1].images[:100]
    for pages in digits, 255 - digits:
        again = prepare_images(
            list(map(Image.fromarray, pages)), Preparation(28, 28, style="digit")
        )
        likeness = [
            np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(again, digits, strict=True)
        ]
        assert np.median(likeness) > 0.95
        assert min(likeness) > 0.5


@pytest.mark.parametrize("shade", [0, 255])
def test_a_blank_page_has_no_digit(shade):
    assert not prepared(Image.new("L", (50, 40), shade), style="digit").any()
