from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from htl import InputError
from htl.data import images
from htl.data.images import Photo, load_grey, load_images, undecodable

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


def test_too_many_bytes_are_refused(tmp_path, monkeypatch):
    Image.fromarray(GREY).save(tmp_path / "a.bmp")
    monkeypatch.setattr(images, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit of 1,000 bytes"):
        load_grey([tmp_path / "a.bmp"], 48)


def jpeg(mode="RGB", size=(203, 157), **options):
    noise = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    Image.fromarray(noise).resize(size).convert(mode).save(file := BytesIO(), "JPEG", **options)
    return file.getvalue()


def decoded(data, folder, side=200):
    (folder / "a.jpg").write_bytes(data)
    return load_images([folder / "a.jpg"], side, np.array)[0]


@pytest.mark.parametrize("side", [8, 16, 32, 200])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsampling": 0},
        {"progressive": True},
        {"mode": "L"},
        {"mode": "CMYK"},
        {"size": (3, 2)},
    ],
    ids=str,
)
def test_a_sound_jpeg_has_pillows_pixels(options, side, tmp_path):
    expected = Image.open(BytesIO(data := jpeg(**options)))
    expected.draft(None, (2 * side, 2 * side))
    np.testing.assert_array_equal(decoded(data, tmp_path, side), expected.convert("RGB"))


DAMAGE = {
    "a lost sector": lambda data: data[:3000] + data[3512:],
    "a repeated sector": lambda data: data[:3512] + data[3000:],
    "a zeroed sector": lambda data: data[:3000] + bytes(512) + data[3512:],
    "cut short and closed": lambda data: data[:3000] + data[-2:],
}


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "CMYK"}], ids=str)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_jpeg_is_unreadable(damage, options, tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*a\.jpg: its JPEG data is damaged"):
        decoded(DAMAGE[damage](jpeg(**options)), tmp_path)
    assert undecodable([tmp_path / "a.jpg"])


ODDITIES = {
    "a trailer": lambda data: data + b"a video" * 99,
    "a second picture": lambda data: data + data,
    "stray bytes at the end": lambda data: data[:-2] + b"12345678" + data[-2:],
    "padding": lambda data: data[:-2] + bytes(999) + data[-2:],
    "stray bytes in the header": lambda data: data.replace(b"\xff\xdb", b"x" * 99 + b"\xff\xdb", 1),
    "an unknown version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "zeros for the scan's range": lambda data: data.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_a_cameras_oddities_change_nothing(oddity, tmp_path):
    odd = ODDITIES[oddity](data := jpeg())
    assert odd != data
    np.testing.assert_array_equal(decoded(odd, tmp_path), decoded(data, tmp_path))


def test_a_photo_that_changed_since_it_was_hashed_is_refused(tmp_path):
    Image.fromarray(GREY).save(path := tmp_path / "a.png")
    photo = Photo.at(path)
    Image.fromarray(255 - GREY).save(path)
    with pytest.raises(InputError, match=r"a\.png has changed"):
        load_grey([photo], 48)


def test_a_damaged_image_names_the_setting_that_passes_over_it(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"a\.jpg.*data\.skip_unreadable=true"):
        load_grey([path], 64)
