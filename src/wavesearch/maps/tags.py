"""The tables of rules that turn OpenStreetMap tags into feature types."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from wavesearch.maps.features import Feature, FeatureType, Geometry
from wavesearch.maps.load import MapOptions
from wavesearch.maps.metadata import Way

type Tags = Mapping[str, str]
type GeometryType = Literal["point", "line", "area"]

OSM_CREDIT = "© OpenStreetMap contributors"
ANY = ""  # any value but "no"
MAX_WIDTH_M = 100.0  # a larger `width` is a tagging error, and is ignored
_LANE_WIDTH_M = 3.5

# The keys that say what an element is, as opposed to describing it.
_FEATURE_KEY_NAMES = (
    "aerialway aeroway amenity area:highway barrier boundary building building:part craft "
    "emergency healthcare highway historic indoor landcover landuse leisure man_made military "
    "natural office place power public_transport railway route shop sport tourism water "
    "waterway"
)
FEATURE_KEYS = frozenset(_FEATURE_KEY_NAMES.split())
_WALKABLE_HIGHWAY_NAMES = (
    "footway path steps pedestrian corridor platform elevator cycleway bridleway track service "
    "living_street residential unclassified road tertiary tertiary_link secondary secondary_link "
    "primary primary_link trunk trunk_link"
)
_WALKABLE_HIGHWAYS = frozenset(_WALKABLE_HIGHWAY_NAMES.split())
_UNBUILT_HIGHWAYS = ("construction", "proposed", "planned", "abandoned", "razed")
_PUBLIC_ACCESS = frozenset(
    {"yes", "designated", "official", "public", "permissive", "destination", "customers"}
)
_RESTRICTED_ACCESS = frozenset({"no", "private", "military", "emergency", "delivery", "permit"})

_WALLS = "wall fence hedge retaining_wall city_wall"  # these also block as a node of a way
_FENCES = f"{_WALLS} guard_rail cable_barrier handrail jersey_barrier ditch"
_VEHICLE_BARRIERS = ("kerb", "bollard", "block", "chain")  # a lock on one stops no pedestrian
_GATES = (
    "gate entrance lift_gate swing_gate sliding_gate kissing_gate wicket_gate stile turnstile "
    "full-height_turnstile cycle_barrier sally_port hampshire_gate"
)
_FOOD = "restaurant cafe bar pub fast_food ice_cream food_court biergarten"
_VENUES = (
    "bank pharmacy clinic dentist doctors hospital cinema theatre library school university "
    "college kindergarten post_office place_of_worship nightclub community_centre arts_centre"
)
_FOOTWAYS = "footway path steps pedestrian"
_MAIN_ROADS = (
    "trunk trunk_link primary primary_link secondary secondary_link tertiary tertiary_link"
)
_HIGHWAYS_BY_WAY = {
    Way.FOOTWAY: "footway path pedestrian living_street track bridleway",
    Way.STEPS: "steps",
    Way.STREET: "residential unclassified service road",
    Way.MAIN_ROAD: _MAIN_ROADS,
    Way.CYCLEWAY: "cycleway",
}
_NATURAL_COVER = "wood scrub heath grassland beach sand bare_rock scree shingle fell wetland water"


@dataclass(frozen=True)
class Rule:
    """An element is a feature of `type` if its `key` has one of `values` and `condition` holds."""

    type: FeatureType
    geometry_types: str  # a closed way is an area, unless the rule also takes lines
    key: str
    values: str = ANY
    condition: Callable[[Tags], bool] = lambda _: True
    min_width_m: float = 0.0  # a `width` tag can make a line wider
    value: int = 0

    def create_feature(
        self, geometry: Geometry, tags: Tags, geometry_type: GeometryType
    ) -> Feature:
        """Return the feature of an element that matches this rule."""
        width_m = 0.0 if geometry_type == "area" else self.min_width_m
        if geometry_type == "line":
            tagged_m = _get_number(tags, "width")
            if not tagged_m and self.type is FeatureType.MOTORWAY:
                tagged_m = _get_number(tags, "lanes") * _LANE_WIDTH_M
            width_m = max(width_m, tagged_m if tagged_m <= MAX_WIDTH_M else 0.0)
        return Feature(self.type, geometry, width_m, self.value)


def parse_length_m(text: str) -> float | None:
    """Return the metres in `text` (12, 12 m, 12,5, 40 ft, 7'4"; of 12;15 the larger), or None."""
    lengths = []
    for part in re.sub(r",(?=\d{1,2}(?!\d))", ".", text.lower()).split(";"):
        number = r"\s*(\d+(?:\.\d*)?|\.\d+)\s*"
        if metric := re.fullmatch(rf"{number}(m|metres?|meters?)?\s*", part):
            lengths.append(float(metric[1]))
        elif imperial := re.fullmatch(rf"{number}(?:'|ft|feet)(?:{number}(?:\"|in))?\s*", part):
            lengths.append(float(imperial[1]) * 0.3048 + float(imperial[2] or 0) * 0.0254)
    return max(lengths, default=None)


def _has_tag(tags: Tags, key: str) -> bool:
    return tags.get(key, "no") != "no"


def _get_number(tags: Tags, key: str) -> float:
    return (parse_length_m(tags[key]) or 0.0) if key in tags else 0.0


def _get_values(tags: Tags, *keys: str) -> set[str]:
    """Return the semicolon-separated values of the first of `keys` that is set."""
    text = next(filter(None, map(tags.get, keys)), "")
    return set(text.lower().replace(";", " ").split())


def is_filled(tags: Tags, key: str) -> bool:
    """Return whether `area=yes` makes the closed way's `key` an area rather than a ring."""
    if tags.get("area") != "yes":
        return False
    # On a fenced square, `area=yes` belongs to the square.
    return key != "barrier" or FEATURE_KEYS.isdisjoint(tags.keys() - {"barrier", "historic"})


def _is_above_ground(tags: Tags) -> bool:
    return not _has_tag(tags, "tunnel") and tags.get("location") != "underground"


def _is_at_ground_level(tags: Tags) -> bool:
    return _is_above_ground(tags) and not _has_tag(tags, "bridge")


def _stands_on_ground(tags: Tags) -> bool:
    """`layer` and a bare `min_level` are ignored: they order elements and number floors."""
    has_only_basements = tags.get("building:levels") == "0" and _get_number(
        tags, "building:levels:underground"
    )
    return not (
        tags["building"] in ("roof", "carport")
        or tags.get("location") == "underground"
        or has_only_basements
        or _get_number(tags, "building:min_level") >= 1
        or _get_number(tags, "min_height") >= 2
    )


def _holds_water(tags: Tags) -> bool:
    is_basin = "basin" in (tags.get("landuse"), tags.get("water"))
    return _is_at_ground_level(tags) and not (is_basin and tags.get("intermittent") == "yes")


def _is_closed(tags: Tags) -> bool:
    access = _get_values(tags, "foot", "access")
    return (
        (tags.get("locked") == "yes" and tags.get("barrier") not in _VEHICLE_BARRIERS)
        or tags.get("entrance") == "emergency"
        or bool(access & _RESTRICTED_ACCESS and not access & _PUBLIC_ACCESS)
    )


def _is_open(tags: Tags) -> bool:
    return not _is_closed(tags)


def _is_open_to_walkers(tags: Tags) -> bool:
    return bool(_get_values(tags, "foot") & _PUBLIC_ACCESS) and _is_open(tags)


def _has_no_opening(tags: Tags) -> bool:
    """Return whether no tag on a wall's node says that the public can pass it."""
    return not (_has_tag(tags, "entrance") or _get_values(tags, "foot", "access") & _PUBLIC_ACCESS)


def _is_walkable(tags: Tags) -> bool:
    """Return whether the public may walk along a way, such as a street or a lock gate."""
    highway = tags.get("highway")
    if highway in _WALKABLE_HIGHWAYS and tags.get("motorroad") != "yes":
        return _is_open(tags)
    if highway:
        return highway not in _UNBUILT_HIGHWAYS and _is_open_to_walkers(tags)
    # On a ferry, a fence or a park, `foot=yes` does not describe a path along the line.
    is_path = tags.get("waterway") in ("lock_gate", "dam", "weir") or (
        tags.get("man_made") in ("dyke", "embankment", "breakwater", "groyne")
    )
    return (is_path or FEATURE_KEYS.isdisjoint(tags)) and _is_open_to_walkers(tags)


def _is_walkable_bridge(tags: Tags) -> bool:
    return _has_tag(tags, "bridge") and _is_walkable(tags)


def _is_closed_bridge(tags: Tags) -> bool:
    return any(key in tags for key in ("highway", "railway", "waterway")) and not _is_walkable(tags)


def _is_tunnel(tags: Tags) -> bool:
    return not _is_above_ground(tags) and tags.get("tunnel") != "building_passage"


def _is_walkable_tunnel(tags: Tags) -> bool:
    return _is_tunnel(tags) and _is_walkable(tags)


def _is_walkway(tags: Tags) -> bool:
    return not (_is_tunnel(tags) or _has_tag(tags, "bridge")) and _is_walkable(tags)


def _is_closed_way(tags: Tags) -> bool:
    return not (_is_tunnel(tags) or _has_tag(tags, "bridge") or _is_walkable(tags))


def _is_public_corridor(tags: Tags) -> bool:
    """Return whether a corridor is on the ground floor, and tagged as public: most are not."""
    is_on_ground_floor = "0" in (_get_values(tags, "level") or {"0"})
    return is_on_ground_floor and _is_walkway(tags) and _is_open_to_walkers(tags)


def _is_covered_walkway(tags: Tags) -> bool:
    return not _is_tunnel(tags) and _is_walkable(tags)


def _is_blocking_road(tags: Tags) -> bool:
    is_built = tags.get("highway") not in _UNBUILT_HIGHWAYS
    return is_built and _is_at_ground_level(tags) and not _is_walkable(tags)


def _is_country_or_state(tags: Tags) -> bool:
    return tags.get("admin_level") in ("2", "3", "4")


def _is_named(tags: Tags) -> bool:
    return "name" in tags


def _is_surface_parking(tags: Tags) -> bool:
    return _is_above_ground(tags) and tags.get("parking") not in ("underground", "multi-storey")


_T = FeatureType

BUILDING_RULES = (Rule(_T.BUILDING, "area", "building"),)

# An element gives at most one feature of each type: the first rule of a key that matches wins.
WALK_RULES = (
    Rule(_T.BUILDING, "area", "building", ANY, _stands_on_ground),
    Rule(_T.WATER, "area", "natural", "water", _holds_water),
    Rule(_T.WATER, "area", "waterway", "riverbank dock", _holds_water),
    Rule(_T.WATER, "area", "landuse", "reservoir basin", _holds_water),
    Rule(_T.WATER, "line", "waterway", "river canal", _is_at_ground_level),
    Rule(_T.COASTLINE, "line", "natural", "coastline"),
    Rule(_T.CLIFF, "line", "natural", "cliff"),
    Rule(_T.BARRIER, "line area", "barrier", _FENCES, _is_above_ground),
    Rule(_T.BARRIER, "line", "barrier", _GATES, _is_closed),
    Rule(_T.RAILWAY, "line", "railway", "rail light_rail subway", _is_at_ground_level, 4),
    Rule(_T.RAILWAY, "line", "railway", "narrow_gauge funicular", _is_at_ground_level, 3),
    Rule(_T.MOTORWAY, "line", "highway", "motorway", _is_blocking_road, 7),
    Rule(_T.MOTORWAY, "line", "highway", "motorway_link", _is_blocking_road, 5),
    Rule(_T.MOTORWAY, "line", "motorroad", "yes", _is_blocking_road, 7),
    Rule(_T.WALKWAY, "line area", "highway", ANY, _is_walkway, 3),
    Rule(_T.WALKWAY, "line", "foot", ANY, _is_walkway, 3),
    Rule(_T.BRIDGE, "line area", "bridge", ANY, _is_walkable_bridge, 4),
    Rule(_T.TUNNEL, "line", "highway", ANY, _is_walkable_tunnel, 3),
    Rule(_T.PASSAGE, "line area", "tunnel", "building_passage", _is_walkable, 4),
    Rule(_T.PASSAGE, "line area", "covered", "yes arcade colonnade", _is_covered_walkway, 3),
    Rule(_T.PASSAGE, "line area", "highway", "corridor", _is_public_corridor, 3),
    Rule(_T.PIER, "area", "man_made", "pier", _is_open),
    Rule(_T.PIER, "line", "man_made", "pier", _is_open, 4),
    Rule(_T.BRIDGE_OUTLINE, "area", "man_made", "bridge", _is_open),
    Rule(_T.BRIDGE_OUTLINE, "line", "man_made", "bridge", _is_open, 4),
    Rule(_T.CLOSED_BRIDGE, "line", "bridge", ANY, _is_closed_bridge),
    Rule(_T.CLOSED_WAY, "line", "highway", ANY, _is_closed_way, 3),
    Rule(_T.GATE, "point line", "barrier", _GATES, _is_open, 3),
    Rule(_T.GATE, "point", "barrier", ANY, _is_open_to_walkers, 3),
    Rule(_T.GATE, "point", "entrance", ANY, _is_open, 3),
    Rule(_T.CLOSED_GATE, "point", "barrier", ANY, _is_closed),
    Rule(_T.CLOSED_GATE, "point", "barrier", _WALLS, _has_no_opening),
    Rule(_T.CLOSED_GATE, "line", "barrier", _GATES, _is_closed),
    Rule(_T.CLOSED_GATE, "point", "entrance", ANY, _is_closed),
)

WATER_RULES = tuple(rule for rule in WALK_RULES if rule.type in (_T.WATER, _T.COASTLINE))

# An extract may have been clipped to one of these.
BORDER_RULE = Rule(_T.BORDER, "area", "boundary", "administrative land_area", _is_country_or_state)

# The interior of these areas counts as mapped land, however far it is from their outline.
LAND_COVER_RULES = (
    *(Rule(_T.LAND_COVER, "area", key) for key in ("landuse", "leisure", "amenity", "aeroway")),
    Rule(_T.LAND_COVER, "area", "natural", _NATURAL_COVER),
    Rule(_T.LAND_COVER, "area", "area", "yes"),
)

# These block nothing. A road's value is its estimated noise level, in dB at 10 m.
CLASS_RULES = (
    Rule(_T.ROAD, "line", "highway", "motorway motorway_link", _is_above_ground, 12, 78),
    Rule(_T.ROAD, "line", "highway", "trunk trunk_link", _is_above_ground, 10, 75),
    Rule(_T.ROAD, "line", "highway", "primary primary_link", _is_above_ground, 9, 72),
    Rule(_T.ROAD, "line", "highway", "secondary secondary_link", _is_above_ground, 8, 68),
    Rule(_T.ROAD, "line", "highway", "tertiary tertiary_link", _is_above_ground, 7, 64),
    Rule(_T.ROAD, "line", "highway", "residential unclassified", _is_above_ground, 6, 56),
    Rule(_T.ROAD, "line area", "highway", "living_street service", _is_above_ground, 4),
    Rule(_T.ROAD, "line", "highway", "cycleway", _is_above_ground, 2),
    Rule(_T.ROAD, "area", "amenity", "parking", _is_surface_parking),
    Rule(_T.SIDEWALK, "line area", "highway", _FOOTWAYS, _is_above_ground, 2.5),
    *(
        Rule(_T.CENTRE_LINE, "line", "highway", highways, _is_covered_walkway, value=way)
        for way, highways in _HIGHWAYS_BY_WAY.items()
    ),
    Rule(_T.ESTABLISHMENT, "point area", "amenity", _FOOD, _is_named, value=3),
    Rule(_T.ESTABLISHMENT, "point area", "shop", ANY, _is_named, value=2),
    Rule(_T.ESTABLISHMENT, "point area", "amenity", _VENUES, _is_named, value=1),
    Rule(_T.ESTABLISHMENT, "point area", "office", ANY, _is_named, value=1),
    Rule(_T.ESTABLISHMENT, "point area", "craft", ANY, _is_named, value=1),
    Rule(_T.ESTABLISHMENT, "point area", "tourism", "hotel hostel museum", _is_named, value=1),
)


type _IndexEntry = tuple[Rule, list[str], list[GeometryType]]  # with its values and usable types


class TagRuleIndex:
    """Rules, indexed by key for matching."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        # For each combination of geometry types: by key, the rules that take one of those types.
        self._indexes: dict[tuple[GeometryType, ...], dict[str, list[_IndexEntry]]] = {}

    @classmethod
    def from_options(cls, options: MapOptions, *extra_rules: Rule) -> TagRuleIndex:
        """Return the rules that `options.obstacles` and `options.classes` select, and more."""
        obstacle_rules = WALK_RULES if options.obstacles == "walk" else BUILDING_RULES
        return cls([*obstacle_rules, *(CLASS_RULES if options.classes else ()), *extra_rules])

    def get_keys(self, *geometry_types: GeometryType) -> set[str]:
        """Return the keys of the rules that take one of `geometry_types`."""
        return set(self._get_index(geometry_types))

    def match_tags(
        self, tags: Tags, geometry_types: Sequence[GeometryType]
    ) -> list[tuple[Rule, GeometryType]]:
        """Return one matching rule per feature type, with the geometry type that it uses.

        `geometry_types` are those that the element can have: a closed way is a line or an area.
        """
        matches: dict[FeatureType, tuple[Rule, GeometryType]] = {}
        for key, entries in self._get_index(tuple(geometry_types)).items():
            if key in tags and (value := tags[key]) != "no":
                for rule, values, usable in entries:
                    if (not values or value in values) and rule.condition(tags):
                        filled = "area" in usable and is_filled(tags, key)
                        matches.setdefault(rule.type, (rule, "area" if filled else usable[0]))
        return list(matches.values())

    def _get_index(self, geometry_types: tuple[GeometryType, ...]) -> dict[str, list[_IndexEntry]]:
        if geometry_types not in self._indexes:
            index = self._indexes[geometry_types] = {}
            for rule in self._rules:
                if usable := [name for name in geometry_types if name in rule.geometry_types]:
                    index.setdefault(rule.key, []).append((rule, rule.values.split(), usable))
        return self._indexes[geometry_types]
