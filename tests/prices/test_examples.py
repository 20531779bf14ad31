"""Track files, and the stretches that are cut from them."""

import gzip
from collections import defaultdict

import numpy as np
import pytest

from wavesearch import Map
from wavesearch.errors import InputError
from wavesearch.prices.examples import load_examples
from wavesearch.prices.stretches import compute_length, cut_line

CORNER = [(10, 10), (10, 60), (60, 60)]


def load_track(town, *segments):
    path = town.write_file("a.gpx", town.format_gpx(segments))
    examples = load_examples([path], town.grid_map)
    (stretches,) = examples.tracks
    return stretches, examples.report.skipped_m


def get_endpoints(stretches):
    return np.array([stretch[[0, -1]] for stretch in stretches])


def test_every_format_gives_the_same_track(town):
    line = town.sample_line(*CORNER)
    gpx, lonlat = town.format_gpx([line]), town.to_lonlat(line)
    trackpoints = "".join(
        f"<Trackpoint><Position><LatitudeDegrees>{lat}</LatitudeDegrees>"
        f"<LongitudeDegrees>{lon}</LongitudeDegrees></Position></Trackpoint><Trackpoint/>"
        for lon, lat in lonlat
    )
    coordinates = " ".join(f"{lon},{lat},7" for lon, lat in lonlat)
    contents = {
        "a.GPX": gpx,
        "a.gpx.gz": gzip.compress(gpx.encode()),
        "utf16.gpx": gpx.encode("utf-16"),
        "cp1252.gpx": gpx.replace("Private", "Privé").encode("cp1252"),
        "route.gpx": gpx.replace("<trkseg>", "").replace("</trkseg>", "").replace("trk", "rte"),
        "a.tcx": '  <?xml version="1.0"?><TrainingCenterDatabase xmlns="urn:tcx"><Activities>'
        f"<Activity><Lap><Track>{trackpoints}</Track></Lap></Activity></Activities>"
        "</TrainingCenterDatabase>",
        "a.geojson": town.format_geojson([line]),
        "a.kml": '<kml xmlns="http://www.opengis.net/kml/2.2"><Placemark><LineString>'
        f"<coordinates>{coordinates}</coordinates></LineString></Placemark></kml>",
    }
    for name, content in contents.items():
        town.write_file(f"walks/{name}", content)
    examples = load_examples([town.directory / "walks"], town.grid_map)
    assert examples.report.skipped_tracks == {"duplicate": len(contents) - 1}
    np.testing.assert_allclose(get_endpoints(examples.tracks[0]), [line[[0, -1]]], atol=0.02)


@pytest.mark.parametrize("suffix", ["gpx", "geojson"])
def test_held_out_tracks_keep_all_their_segments(town, suffix):
    rows = (5, 15, 50, 55, 105)
    tracks = [[town.sample_line((row, x), (row, x + 50)) for x in (5, 60)] for row in rows]
    path = town.write_file(f"a.{suffix}", getattr(town, f"format_{suffix}")(*tracks))
    training, held_out = load_examples([path], town.grid_map).split_tracks(0.2, seed=0)
    assert (len(training), len(held_out)) == (4, 1)
    track_rows = [[round(stretch[0, 0]) for stretch in track] for track in training + held_out]
    assert sorted(track_rows) == [[row, row] for row in rows]


def test_pause_is_erased(town):
    drift = np.random.default_rng(0).normal((10, 60), 2.5, (300, 2))
    line = np.r_[town.sample_line((10, 10), (10, 60)), drift, town.sample_line((10, 60), (10, 110))]
    (stretch,), skipped_m = load_track(town, line)
    assert compute_length(stretch) == pytest.approx(100, abs=12)
    assert skipped_m["pauses"] > 500


def test_gap_and_point_without_a_fix_are_not_walked(town):
    line = np.r_[town.sample_line((10, 10), (10, 60)), town.sample_line((60, 10), (60, 60))]
    gpx = town.format_gpx([line]).replace("/><trkpt", '/><trkpt lat="0" lon="0"/><trkpt', 5)
    examples = load_examples([town.write_file("a.gpx", gpx)], town.grid_map)
    expected = [[(10, 10), (10, 60)], [(60, 10), (60, 60)]]
    np.testing.assert_allclose(get_endpoints(examples.tracks[0]), expected, atol=0.1)
    assert examples.report.skipped_m["gaps"] == pytest.approx(70.7, abs=0.1)


def test_drawn_line_has_no_gaps(town):
    stretches, _ = load_track(town, [(10, 10), (10, 12), (10, 110), (60, 110)])
    np.testing.assert_allclose(get_endpoints(stretches), [[(10, 10), (60, 110)]], atol=0.1)


@pytest.mark.parametrize("way_back", [[(60, 10), (10, 10)], [(12, 58), (12, 10)]])
def test_loop_and_round_trip_are_cut_at_the_far_end(town, way_back):
    stretches, _ = load_track(town, town.sample_line(*CORNER, *way_back))
    expected = [[(10, 10), (60, 60)], [(60, 60), way_back[-1]]]
    np.testing.assert_allclose(get_endpoints(stretches), expected, atol=3)


def test_track_is_trimmed_to_free_cells_of_the_map(town):
    stretches, skipped_m = load_track(town, town.sample_line((35, 35), (35, 170)))
    np.testing.assert_allclose(get_endpoints(stretches), [[(35, 45), (35, 119)]], atol=2.2)
    assert skipped_m["outside the map"] == pytest.approx(50.5, abs=0.1)


def test_track_is_cut_at_a_building_but_not_where_it_drifts_into_one(town):
    assert len(load_track(town, town.sample_line((27, 5), (27, 110)))[0]) == 1
    stretches, _ = load_track(town, town.sample_line((85, 5), (85, 119)))
    np.testing.assert_allclose(get_endpoints(stretches), [[(85, 5), (85, 69)]], atol=2.2)


def test_long_track_is_cut_into_equal_stretches():
    grid_map = Map.from_mask(np.zeros((5, 1000), bool))
    stretches = cut_line(np.array([(2.0, 0.0), (2.0, 900.0)]), grid_map, defaultdict(float))
    assert list(map(compute_length, stretches)) == pytest.approx([300] * 3, abs=4)


def test_unusable_files_are_counted_and_named_only_on_request(town):
    gpx = town.format_gpx([town.sample_line(*CORNER)])
    contents = {
        "truncated.gpx": gpx[:-20],
        "truncated.geojson": town.format_geojson([CORNER])[:-20],
        "letters.gpx": gpx.replace('lat="', 'lat="x'),
        "swapped.gpx": gpx.replace("lat=", "y=").replace("lon=", "lat=").replace("y=", "lon="),
        "elsewhere.gpx": town.format_gpx([[(500, 0), (600, 0)]]),
        "short.gpx": town.format_gpx([[(10, 10), (10, 30)]]),
        "empty.gpx": "<gpx/>",
        "binary.fit": "",
        "._hidden.gpx": "",
    }
    for name, content in contents.items():
        town.write_file(f"walks/{name}", content)
    with pytest.raises(InputError, match="no usable track") as error:
        load_examples([town.directory / "walks"], town.grid_map)
    message = str(error.value)
    for reason in ("invalid XML", "not a number", "swapped", "the map", "too short", "in it"):
        assert f"{reason}: 1" in message
    assert "3 tracks in 8 files" in message
    assert not any(name in message for name in contents)
    with pytest.raises(InputError, match=r"short\.gpx: too short"):
        load_examples([town.directory / "walks"], town.grid_map, name_files=True)
