"""Images, ROS occupancy maps, .npy files and Moving AI maps."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import wavesearch as ws
from wavesearch.errors import InputError, MapError
from wavesearch.maps.load import list_source_files
from wavesearch.maps.masks import NoFreeCellsError
from wavesearch.maps.movingai import read_scenarios

MASK = np.array([[0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]], dtype=bool)
ROS_YAML = "image: lab.pgm\nresolution: 0.05\norigin: [-1.0, -2.0, 0.0]\noccupied_thresh: 0.65\n"
MOVING_AI_MAP = "type octile\r\nheight 3\r\nwidth 4\r\nmap\r\n.@GS\r\n.T..\r\n...W\r\n"


def load_image(image, directory, name="a.png", **options):
    image.save(directory / name)
    return ws.load_map(directory / name, **options)


def draw_floor_plan(ink=0, paper=255):
    """Return an anti-aliased drawing with thick and thin, straight and slanted walls."""
    image = Image.new("L", (800, 800), paper)
    draw = ImageDraw.Draw(image)
    draw.rectangle((102, 102, 401, 301), fill=ink)
    draw.ellipse((450, 450, 750, 700), outline=ink, width=14)
    draw.line((0, 790, 500, 350), fill=ink, width=10)
    return image.resize((200, 200), Image.Resampling.LANCZOS)


def write_ros_map(directory, levels, extra_keys="", image_name="lab.pgm"):
    Image.fromarray(np.array(levels, np.uint8)).save(directory / image_name)
    (directory / "lab.yaml").write_text(ROS_YAML.replace("lab.pgm", image_name) + extra_keys)
    return directory / "lab.yaml"


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "P", "I;16"])
def test_black_blocks_in_a_png(tmp_path, mode):
    grid_map = load_image(Image.fromarray(~MASK * np.uint8(255)).convert(mode), tmp_path)
    assert np.array_equal(grid_map.blocked, MASK)
    assert "Black pixels block" in str(grid_map.report)


def test_transparent_pixels_are_free(tmp_path):
    image = Image.fromarray(np.dstack([0 * MASK, 255 * MASK]).astype(np.uint8))
    assert np.array_equal(load_image(image, tmp_path).blocked, MASK)


@pytest.mark.parametrize("name", ["a.png", "a.pgm"])
def test_white_can_block(tmp_path, name):
    image = Image.fromarray(MASK * np.uint8(255))
    assert np.array_equal(load_image(image, tmp_path, name, blocks="white").blocked, MASK)


def test_all_black_image_is_rejected(tmp_path):
    with pytest.raises(NoFreeCellsError, match="all black"):
        load_image(Image.new("L", (4, 4)), tmp_path)


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (60, 200)])
@pytest.mark.parametrize("jpeg_quality", [None, 10, 40, 85])
@pytest.mark.parametrize("blur", [0, 1])
def test_anti_aliased_and_noisy_images_load(tmp_path, ink, paper, jpeg_quality, blur):
    image = draw_floor_plan(ink, paper).filter(ImageFilter.GaussianBlur(blur))
    if jpeg_quality:
        image.save(jpeg := io.BytesIO(), "JPEG", quality=jpeg_quality)
        image = Image.open(jpeg)
    expected = np.asarray(draw_floor_plan()) < 128
    assert (load_image(image, tmp_path).blocked == expected).mean() > 0.97


def test_wall_blurred_to_below_the_threshold_is_rejected(tmp_path):
    with pytest.raises(MapError, match="depend on the threshold"):
        load_image(draw_floor_plan().filter(ImageFilter.GaussianBlur(2)), tmp_path)


def test_small_coloured_markers_are_not_a_grey_area(tmp_path):
    image = draw_floor_plan().convert("RGB")
    ImageDraw.Draw(image).rectangle((5, 5, 12, 12), fill="orange")
    assert not load_image(image, tmp_path).blocked[8, 8]


@pytest.mark.parametrize("grey", [60, 128, 205])
def test_image_with_a_grey_area_is_rejected(tmp_path, grey):
    image = draw_floor_plan()
    ImageDraw.Draw(image).rectangle((120, 10, 190, 60), fill=grey)
    with pytest.raises(MapError, match=f"grey level {grey}.*YAML"):
        load_image(image, tmp_path)


def test_ros_image_without_its_yaml_is_rejected(tmp_path):
    write_ros_map(tmp_path, [[0, 205, 254]])
    with pytest.raises(MapError, match="grey level 205"):
        ws.load_map(tmp_path / "lab.pgm")


@pytest.mark.parametrize("image_name", ["lab.pgm", "lab.png", "lab.bmp"])
@pytest.mark.parametrize(
    ("levels", "extra_keys"),
    [
        ([0, 205, 254], "negate: 0\nfree_thresh: 0.196"),
        ([0, 205, 254], "negate: false\nfree_thresh: 0.25\nmode: trinary"),
        ([255, 128, 1], "negate: 1\nfree_thresh: 0.196"),
        ([0, 205, 254], "mode: Trinary"),
        ([100, 255, 0], "mode: raw"),
    ],
)
def test_ros_map_has_occupied_unknown_and_free_cells(tmp_path, image_name, levels, extra_keys):
    grid_map = ws.load_map(write_ros_map(tmp_path, [levels], extra_keys, image_name))
    assert grid_map.blocked.tolist() == [[True, True, False]]
    assert grid_map.covered.tolist() == [[True, False, True]]
    assert grid_map.cell_m == 0.05


@pytest.mark.parametrize(
    ("levels", "mode"),
    [([0, 140, 254], "scale"), ([0, 140, 254], "SCALE"), ([100, 50, 0], "Raw")],
)
def test_ros_pixel_between_the_thresholds_is_known(tmp_path, levels, mode):
    grid_map = ws.load_map(write_ros_map(tmp_path, [levels], f"mode: {mode}"))
    assert grid_map.blocked.tolist() == [[True, False, False]]
    assert grid_map.covered is None or grid_map.covered.all()


def test_ros_route_is_measured_in_metres(tmp_path):
    path = write_ros_map(tmp_path, [[254] * 21])
    route = ws.load_planner("exact").route(ws.load_map(path), (0, 0), (0, 20))
    assert route.length_m == pytest.approx(1)
    assert list_source_files(path) == [path, tmp_path / "lab.pgm"]
    with pytest.raises(MapError, match=r"resolution of 0\.05"):
        ws.load_map(path, cell_m=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: x", "not a ROS occupancy map"),
        ("image: [", "as YAML"),
        ("image: lab.pgm", "resolution"),
        ("image: lab.pgm\nresolution: -1", "resolution"),
        ("image: missing.pgm\nresolution: 1", "missing.pgm does not exist"),
        ("image: lab.yaml\nresolution: 1", "PGM or PNG"),
        ("image: lab.pgm\nresolution: 1\nnegate: 1", "negate = 1"),
    ],
)
def test_invalid_ros_yaml_is_rejected(tmp_path, text, message):
    (path := write_ros_map(tmp_path, [[254, 254]])).write_text(text)
    with pytest.raises(InputError, match=message):
        ws.load_map(path)


def test_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", MASK)
    assert np.array_equal(ws.load_map(tmp_path / "a.npy").blocked, MASK)
    np.save(tmp_path / "a.npy", MASK.astype(object))
    with pytest.raises(MapError, match="Cannot read"):
        ws.load_map(tmp_path / "a.npy")


def test_moving_ai_scenario_has_the_listed_length(tmp_path):
    (tmp_path / "a.map").write_text(MOVING_AI_MAP, newline="")
    (tmp_path / "a.scen").write_text("version 1\n0\ta b.map\t4\t3\t0\t0\t3\t0\t6.41421\n")
    grid_map = ws.load_map(tmp_path / "a.map", clearance_price=0)
    (scenario,) = read_scenarios(tmp_path / "a.scen")
    assert np.array_equal(grid_map.blocked, MASK)
    assert (scenario.map_name, scenario.shape, scenario.goal) == ("a b.map", (3, 4), (0, 3))
    route = ws.load_planner("exact").route(grid_map, scenario.start, scenario.goal)
    assert route.length_m == pytest.approx(scenario.length, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [(MOVING_AI_MAP.replace("T", "x"), "'x'"), (MOVING_AI_MAP[:-6], "3 rows"), ("map", "octile")],
)
def test_invalid_moving_ai_map_is_rejected(tmp_path, text, message):
    (tmp_path / "a.map").write_text(text, newline="")
    with pytest.raises(MapError, match=message):
        ws.load_map(tmp_path / "a.map")
