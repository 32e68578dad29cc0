import numpy as np
import pytest
from PIL import Image

from htl import InputError
from htl.data import images
from htl.data.images import load_grey

GREY = np.add.outer(np.arange(32) * 3, np.arange(48) * 2).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", m) for m in ("L", "RGB", "CMYK")]
    + [("a.png", m) for m in ("L", "RGB", "RGBA", "P")]
    + [("a.webp", "RGB"), ("a.gif", "L"), ("a.bmp", "RGB"), ("a.tif", "CMYK"), ("a.TIFF", "LA")],
)
def test_formats_and_colour_modes_give_the_same_picture(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name, quality=98)
    (image,) = load_grey([tmp_path / name], 48)
    np.testing.assert_allclose(image, GREY / 255, atol=0.02)


def test_sixteen_bits_and_resizing(tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "a.png")
    expected = np.asarray(Image.fromarray(GREY).resize((24, 16), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(load_grey([tmp_path / "a.png"], 24)[0], expected / 255, atol=0.01)


def test_a_rotated_photograph_is_set_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.jpg", exif=exif, quality=98)
    np.testing.assert_allclose(load_grey([tmp_path / "a.jpg"], 48)[0], GREY / 255, atol=0.02)


@pytest.mark.parametrize("keep", [0, 100, -60])
def test_a_truncated_file_is_named(tmp_path, keep):
    path = tmp_path / "cut.jpg"
    Image.fromarray(GREY).save(path, quality=98)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"cannot read .*cut\.jpg"):
        load_grey([path], 48)


def test_too_many_pixels_are_refused(tmp_path):
    Image.new("1", (10_000, images.MAX_PIXELS // 10_000 + 1)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="over the limit"):
        load_grey([tmp_path / "a.png"], 48)


def test_transparency_is_white_and_a_large_jpeg_is_upright(tmp_path):
    Image.new("RGBA", (8, 8)).save(tmp_path / "a.png")
    np.testing.assert_allclose(load_grey([tmp_path / "a.png"], 8)[0], 1, atol=1e-6)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).resize((960, 1440)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_allclose(load_grey([tmp_path / "a.jpg"], 48)[0], GREY / 255, atol=0.02)
