"""Converting responses of the Overpass API, downloaded or saved, to ordinary extracts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import osmium
from osmium.osm import mutable

from wavesearch.errors import MapError
from wavesearch.maps.georeference import BoundingBox

_FIRST_SPARE_ID = 2**40  # far above any node id of OpenStreetMap


def validate_remark(remark: str, source: str) -> None:
    """Raise MapError if `remark` reports a timeout, which Overpass appends to partial data."""
    if "runtime error" in remark:
        raise MapError(
            f"{source} is incomplete: Overpass stopped with “{remark.strip()}”. "
            "Download it again, with a smaller bbox."
        )


def write_extract(response: Any, source: str, path: Path, bbox: BoundingBox | None = None) -> None:
    """Write a JSON `response` that covers `bbox` to `path`. Errors call the response `source`."""
    header = osmium.io.Header()
    if bbox:
        header.add_box(osmium.osm.Box(*bbox))
    try:
        validate_remark(response.get("remark", ""), source)
        if not any(element["type"] in ("way", "relation") for element in response["elements"]):
            raise MapError(f"{source} has no features. Check the order of its bbox's four values.")
        with osmium.SimpleWriter(str(path), header=header) as writer:
            for osm_object in _convert_elements(response["elements"]):
                writer.add(osm_object)
    except (LookupError, TypeError, AttributeError) as error:
        raise MapError(
            f"{source} is not Overpass data ({error!r}). It needs nodes, and ways that list them."
        ) from error


def _convert_elements(elements: list[Any]) -> Iterator[Any]:
    """`out geom` puts locations inside ways and members, instead of listing nodes and ways."""
    way_ids = {element["id"] for element in elements if element["type"] == "way"}
    spare_ids = count(_FIRST_SPARE_ID)

    def convert_way(way_id: int, element: Any) -> Iterator[Any]:
        node_ids = element.get("nodes") or [next(spare_ids) for _ in element["geometry"]]
        for node_id, location in zip(node_ids, element.get("geometry", ()), strict=False):
            if location:
                yield mutable.Node(id=node_id, location=(location["lon"], location["lat"]))
        yield mutable.Way(id=way_id, nodes=node_ids, tags=_get_tags(element))

    for element in elements:
        attributes = {"id": element["id"], "tags": _get_tags(element)}
        if element["type"] == "node":
            yield mutable.Node(location=(element["lon"], element["lat"]), **attributes)
        elif element["type"] == "way":
            yield from convert_way(element["id"], element)
        elif element["type"] == "relation":
            members = []
            for member in element["members"]:
                members.append((member["type"][0], member["ref"], _validate_text(member["role"])))
                if member.get("geometry") and member["ref"] not in way_ids:
                    way_ids.add(member["ref"])
                    yield from convert_way(member["ref"], member)
            yield mutable.Relation(members=members, **attributes)


def _get_tags(element: Any) -> dict[str, str]:
    tags = element.get("tags") or {}
    return {_validate_text(key): _validate_text(value) for key, value in tags.items()}


def _validate_text(text: str) -> str:
    # libosmium terminates its strings with NUL, and an embedded one crashes the process.
    if not isinstance(text, str) or "\0" in text:
        raise TypeError("a tag or a role is not plain text")
    return text


def parse_xml_response(file: IO[bytes]) -> dict[str, Any]:
    """Return the XML response in `file` in the form of a JSON response."""

    def parse_location(element: ElementTree.Element) -> dict[str, float]:
        return {key: float(element.attrib[key]) for key in ("lon", "lat") if key in element.attrib}

    def parse_element(element: ElementTree.Element) -> dict[str, Any]:
        return {
            "type": element.get("type", element.tag),
            **{key: int(element.attrib[key]) for key in ("id", "ref") if key in element.attrib},
            **parse_location(element),
            "role": element.get("role", ""),
            "tags": {tag.get("k"): tag.get("v") for tag in element.findall("tag")},
            "nodes": [int(node.attrib["ref"]) for node in element.findall("nd[@ref]")],
            "geometry": list(map(parse_location, element.findall("nd"))),
            "members": list(map(parse_element, element.findall("member"))),
        }

    root = ElementTree.parse(file).getroot()
    return {"elements": list(map(parse_element, root.findall("*[@id]")))}
