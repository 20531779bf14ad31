"""Image formats, resampled walls and coloured markers."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps
from scipy import ndimage

import wavesearch as ws
from wavesearch.errors import MapError


def draw_serpentine(wall_size=2, pitch=12, wall_colour="black", free_colour="white"):
    """Return a 121 px square whose horizontal walls are open at alternate ends."""
    image = Image.new("RGB", (121, 121), free_colour)
    for index, top in enumerate(range(pitch, 115, pitch)):
        left, right = (0, 108) if index % 2 else (12, 120)
        ImageDraw.Draw(image).rectangle((left, top, right, top + wall_size - 1), wall_colour)
    return image


def get_walls(image):
    return np.asarray(image.convert("L")) < 128


def load_mask(image, directory, name="a.png", **options):
    image.save(directory / name)
    return ws.load_map(directory / name, **options).blocked


@pytest.mark.parametrize("name", ["a.jpg", "a.JPEG", "a.bmp", "a.gif", "a.ppm"])
def test_image_formats_give_the_same_mask(tmp_path, name):
    image = draw_serpentine()
    assert np.array_equal(load_mask(image, tmp_path, name), get_walls(image))


def test_jpeg_is_oriented_as_a_viewer_shows_it(tmp_path):
    image, exif = draw_serpentine(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90).save(tmp_path / "a.jpg", exif=exif)
    assert np.array_equal(ws.load_map(tmp_path / "a.jpg").blocked, get_walls(image))


@pytest.mark.parametrize("encoding", ["black", "white", "alpha"])
@pytest.mark.parametrize("resampling", ["BOX", "BILINEAR", "LANCZOS"])
@pytest.mark.parametrize("size", [45, 63, 85, 103, 300])
def test_resampled_image_keeps_every_wall_or_is_rejected(tmp_path, size, resampling, encoding):
    grey = draw_serpentine(1).convert("L").resize((size, size), Image.Resampling[resampling])
    inverse = ImageOps.invert(grey)
    transparent = Image.merge("LA", [Image.new("L", grey.size), inverse])
    image = {"black": grey, "white": inverse, "alpha": transparent}[encoding]
    try:
        blocked = load_mask(image, tmp_path, blocks="white" if encoding == "white" else "black")
    except MapError as error:
        assert size < 121  # either outcome is valid for a reduced image
        assert "threshold" in str(error)  # noqa: PT017
    else:
        assert ndimage.label(blocked[:, size // 2])[1] == 9


@pytest.mark.parametrize("gap", [(60, 36, 61, 37), (0, 24, 1, 25), (0, 48, 108, 49)])
def test_grey_part_of_a_wall_is_rejected(tmp_path, gap):
    image = draw_serpentine()
    ImageDraw.Draw(image).rectangle(gap, (160, 160, 160))
    with pytest.raises(MapError, match=f"grey pixels at row ({gap[1]}|{gap[3]}), "):
        load_mask(image, tmp_path)


def test_grey_passage_is_rejected(tmp_path):
    levels = np.full((60, 60), 255, np.uint8)
    levels[20:40] = 0
    levels[20:40, 30] = 100
    with pytest.raises(MapError, match="column 30 may be a wall or a passage"):
        load_mask(Image.fromarray(levels), tmp_path)


def test_anti_aliased_text_is_not_ambiguous(tmp_path):
    image = Image.new("L", (600, 300), 255)
    ImageDraw.Draw(image).line((300, 0, 330, 250), 0, 5)
    ImageDraw.Draw(image).text((60, 60), "Living room", 0, font_size=10)
    assert load_mask(image, tmp_path)[125, 315]


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("wall_size", [1, 6])
@pytest.mark.parametrize("colour", ["red", "lime", "green", "blue", "magenta"])
def test_markers_are_free(tmp_path, colour, wall_size, name):
    image = draw_serpentine(wall_size)
    expected = get_walls(image)
    ImageDraw.Draw(image).rectangle((0, 0, 11, 11), colour)
    ImageDraw.Draw(image).ellipse((50, 48 + wall_size, 61 - wall_size, 59), colour)
    blocked = load_mask(image, tmp_path, name)
    assert blocked[expected].all()
    assert not blocked[[5, 56], [5, 53]].any()
    assert name == "a.jpg" or np.array_equal(blocked, expected)


@pytest.mark.parametrize(
    ("wall_colour", "free_colour", "blocks"),
    [("navy", "white", "black"), ("blue", "ivory", "black"), ("white", "black", "white")],
)
def test_markers_are_free_in_any_palette(tmp_path, wall_colour, free_colour, blocks):
    image = draw_serpentine(wall_colour=wall_colour, free_colour=free_colour)
    ImageDraw.Draw(image).rectangle((20, 2, 29, 11), "red")
    ImageDraw.Draw(image).rectangle((20, 14, 29, 23), "lime")
    blocked = load_mask(image, tmp_path, blocks=blocks)
    assert np.array_equal(blocked, get_walls(draw_serpentine()))


def test_marker_does_not_open_the_wall_that_it_covers(tmp_path):
    image = draw_serpentine()
    ImageDraw.Draw(image).ellipse((50, 44, 60, 54), "red")
    assert np.array_equal(load_mask(image, tmp_path), get_walls(draw_serpentine()))


@pytest.mark.parametrize("colour", ["red", "blue", "lime"])
def test_coloured_line_is_rejected(tmp_path, colour):
    image = draw_serpentine()
    ImageDraw.Draw(image).line((5, 5, 100, 5), colour)
    with pytest.raises(MapError, match="coloured shape at row 5, column 5"):
        load_mask(image, tmp_path)
