import json
from dataclasses import replace

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.maps.georeference import Georeference
from wavesearch.maps.store import save_map

ORIGIN = Georeference(32635, 500_000, 6_670_000)


class Town:
    """An open map with two buildings, and footways along rows and columns 10, 60 and 110."""

    def __init__(self, directory):
        self.directory = directory
        blocked = np.zeros((120, 120), bool)
        blocked[25:45, 25:45] = blocked[70:100, 70:100] = True
        way = np.zeros(blocked.shape, np.uint8)
        way[10::50] = way[:, 10::50] = 5
        classes = {"way": way, "noise": 0 * way, "surface": 2 * np.sign(way)}
        self.grid_map = replace(ws.Map.from_mask(blocked), georeference=ORIGIN, classes=classes)
        save_map(self.grid_map, directory / "town.npz")

    def to_lonlat(self, points):
        return np.column_stack(self.grid_map.to_lonlat(*np.transpose(points))).round(7).tolist()

    def sample_line(self, *corners):
        """Return points about 2 m apart along the line through `corners`, as a receiver logs."""
        positions = np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()]
        samples = np.linspace(0, positions[-1], int(positions[-1] / 2.1) + 1)
        return np.column_stack(
            [np.interp(samples, positions, axis) for axis in np.transpose(corners)]
        )

    def format_gpx(self, *tracks):
        """Each track is a list of segments, and each segment a list of (row, column)."""
        text = '<?xml version="1.0"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1">'
        for track in tracks:
            text += "<trk><name>Private title</name>"
            for segment in track:
                points = (f'<trkpt lat="{y}" lon="{x}"/>' for x, y in self.to_lonlat(segment))
                text += f"<trkseg>{''.join(points)}</trkseg>"
            text += "</trk>"
        return f"{text}</gpx>"

    def format_geojson(self, *tracks):
        geometries = [
            {"type": "MultiLineString", "coordinates": list(map(self.to_lonlat, track))}
            for track in tracks
        ]
        features = [{"type": "Feature", "properties": {}, "geometry": g} for g in geometries]
        return json.dumps({"type": "FeatureCollection", "features": features})

    def write_file(self, name, content):
        (path := self.directory / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


@pytest.fixture
def town(tmp_path):
    return Town(tmp_path)
