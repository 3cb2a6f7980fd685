"""TIFFs as microscopes, ImageJ, GDAL, scanners and tifffile write them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnnrs import Dataset
from cnnrs.data.decoding import decode

RANDOM = np.random.default_rng(0)
BANDS = RANDOM.integers(0, 4096, (20, 24, 6), np.uint16)
STACK = BANDS.transpose(2, 0, 1)
BYTES = (BANDS >> 4).astype(np.uint8)
GREEN = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def assert_reads(path, expected, **options):
    np.testing.assert_array_equal(Dataset.load(path, **options).images[0], np.atleast_3d(expected))


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "compression": "zlib"},
        {"compression": "lzw", "tile": (16, 16)},
        {"bigtiff": True, "compression": "packbits"},
    ],
)
def test_a_file_gives_the_array_saved_in_it(path, dtype, options):
    saved = (BYTES[..., :1] % 5 - 2.0 * (dtype[0] in "if")).astype(dtype)
    tifffile.imwrite(path, saved[..., 0], **options)
    np.testing.assert_array_equal(decode(str(path)).pixels, saved, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"metadata": {"axes": "CYX"}},
        {"imagej": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"ome": True},
        {"photometric": "minisblack", "planarconfig": "separate", "metadata": None},
    ],
)
def test_stacks_become_channels(path, options):
    tifffile.imwrite(path, STACK, **options)
    assert_reads(path, BANDS)


@pytest.mark.parametrize("shape", [(20, 24, 1), (20, 24, 2), (9, 7, 6), (64, 70, 31), (9, 9, 40)])
def test_an_array_may_have_its_channels_at_either_end(path, shape):
    bands = RANDOM.integers(0, 4096, shape, np.uint16)
    for saved in bands, bands.transpose(2, 0, 1):
        tifffile.imwrite(path, saved)
        assert_reads(path, bands)


@pytest.mark.parametrize("saved", [STACK[0, 0], STACK[0, :1], STACK[0, :, :1], STACK[0, :1, :1]])
def test_a_line_or_one_pixel(path, saved):
    tifffile.imwrite(path, saved)
    assert_reads(path, np.atleast_2d(saved))


def test_an_array_with_no_plain_channel_axis_asks_for_it(path):
    tifffile.imwrite(path, saved := RANDOM.integers(0, 4096, (30, 24, 20), np.uint16))
    with pytest.raises(ValueError, match="channels=30 or channels=20"):
        Dataset.load(path)
    assert_reads(path, saved, channels=20)
    assert_reads(path, saved.transpose(1, 2, 0), channels=30)


@pytest.mark.parametrize("bands", [BANDS, BANDS * 16, np.float32(BANDS / 4095), np.int16(BANDS)])
@pytest.mark.parametrize("options", [{}, {"metadata": None}])
def test_a_deep_fourth_band_is_data(path, bands, options):
    tifffile.imwrite(path, bands[..., :4], photometric="rgb", **options)
    assert_reads(path, bands[..., :4])


def test_what_else_a_fourth_band_can_be(path):
    tifffile.imwrite(path, np.dstack([BANDS[..., :3], np.full((20, 24), 65535, np.uint16)]))
    assert_reads(path, BANDS[..., :3])
    tifffile.imwrite(path, BYTES[..., :4].transpose(2, 0, 1), photometric="rgb")
    assert_reads(path, BYTES[..., :4])
    tifffile.imwrite(path, BANDS[..., :4])
    with pytest.raises(ValueError, match="has 4 channels"):
        Dataset.load(path, channels=3)


@pytest.mark.parametrize("planes", [1, 2, 3])
def test_an_imagej_colour_table_is_only_for_display(path, planes):
    tifffile.imwrite(path, BYTES[..., :planes].transpose(2, 0, 1), imagej=True, colormap=GREEN)
    assert_reads(path, BYTES[..., :planes])


@pytest.mark.parametrize("imagej", [False, True])
def test_a_palette_gives_its_colours(path, imagej):
    colours = RANDOM.integers(0, 256, (256, 3), np.uint16)
    tifffile.imwrite(path, BYTES[..., 0], imagej=imagej, colormap=colours.T * 257)
    assert_reads(path, colours[BYTES[..., 0]])


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_thumbnail_is_passed_over(path, metadata, order):
    with tifffile.TiffWriter(path) as file:
        for pixels, is_reduced in [(BANDS[..., 0], 0), (BYTES[:15, :18, :3], 1)][::order]:
            file.write(pixels, subfiletype=is_reduced, metadata=metadata)
    assert_reads(path, BANDS[..., 0])


def test_a_pyramid_gives_its_full_size(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(STACK, subifds=1)
        file.write(STACK[:, ::2, ::2], subfiletype=1)
    assert_reads(path, BANDS)


@pytest.mark.parametrize("ome", [False, True])
def test_several_images_in_one_file_are_refused(path, ome):
    with tifffile.TiffWriter(path, ome=ome) as file:
        file.write(STACK[0])
        file.write(STACK[1, :-2])
    with pytest.raises(ValueError, match="a TIFF of 2 images"):
        Dataset.load(path)


def test_an_ome_file_is_read_without_the_siblings_that_it_names(tmp_path):
    planes = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(3)
    )
    for t in range(3):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{t}"><Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint16" '
            f'SizeX="24" SizeY="20" SizeC="1" SizeZ="1" SizeT="3">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(
            tmp_path / f"{t}.ome.tif", STACK[t], description=description, metadata=None
        )
    assert tifffile.imread(tmp_path / "0.ome.tif").shape == (3, 20, 24)
    np.testing.assert_array_equal(Dataset.load(tmp_path).images[..., 0], STACK[:3])
    (tmp_path / "0.ome.tif").unlink()
    assert_reads(tmp_path / "2.ome.tif", STACK[2])


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"compression": "zlib"}])
def test_a_stack_that_is_cut_short_is_refused(path, options):
    tifffile.imwrite(path, STACK, **options)
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(ValueError, match=r"a\.tif: "):
        Dataset.load(path)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[("1", name) for name in ("raw", "group3", "group4", "tiff_ccitt")],
        *[(mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")],
        *[(mode, "tiff_lzw") for mode in ("P", "RGB", "LAB")],
    ],
)
def test_libtiffs_files_look_as_they_do_in_pillow(path, mode, compression):
    photo = Image.fromarray(BYTES[:2, :2, :3]).resize((48, 32)).convert(mode)
    photo.save(path, compression=compression)
    expected = np.asarray(Image.open(path).convert("RGB"))
    np.testing.assert_allclose(Dataset.load(path, channels=3).images[0], expected, atol=1)


def test_a_scan_in_which_white_is_zero(path):
    ink = BYTES[..., 0] > 200
    tifffile.imwrite(path, ink, photometric="miniswhite", metadata=None)
    assert_reads(path, 255 * ~ink)
