"""Parsing starts and goals as people type them."""

from __future__ import annotations

import re
import unicodedata

from wavesearch.errors import PointError

type Coordinates = tuple[float, float]  # latitude and longitude, or row and column

_NUMBER = r"((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:E[+-]?0?\d\d?)?)"
_DIGIT_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Groups: sign, degrees, minutes, seconds, hemisphere.
_COORDINATE = re.compile(
    rf"([+-]?){_NUMBER}\s*(?:°\s*(?:{_NUMBER}\s*'\s*(?:{_NUMBER}\s*(?:\"|'')\s*)?)?)?([NSEW]?)"
)
_MAX_TEXT_LENGTH = 200  # this also keeps every number finite
_TO_ASCII_SYMBOLS = str.maketrans("−–′’”º", "--''\"°")


def parse_endpoint(text: str, *, in_cells: bool = False) -> Coordinates:
    """Return the coordinates in "43.73,7.42", "43,73; 7,42" or "43°44'04"N 7°25'05"E".

    `in_cells`: they are a row and a column, which may be large enough for a thousands separator.
    """
    normalized = _normalize_text(text).strip("()[] ")
    interpretations = {
        _convert_pair(first, second, in_cells=in_cells)
        for separator in re.finditer(r"\s*;\s*|\s*,\s*|\s+", normalized)
        if (first := _COORDINATE.fullmatch(normalized[: separator.start()]))
        and (second := _COORDINATE.fullmatch(normalized[separator.end() :]))
    }
    if len(interpretations) != 1:
        raise PointError(
            f"Cannot read {text!r} as a point. Give LAT,LON, such as 43.7345,7.4180, or "
            "ROW,COLUMN on a map with no georeference."
        )
    return interpretations.pop()


def parse_coordinates(first: str, second: str, *, in_cells: bool = False) -> Coordinates:
    """Return the coordinates in the two table cells `first` and `second`."""
    matches = []
    for text in (first, second):
        if not (match := _COORDINATE.fullmatch(_normalize_text(text))):
            cause = f"Cannot read {text!r} as a coordinate" if text.strip() else "A cell is empty"
            raise PointError(f"{cause}. Give a number, such as 43.7345.")
        matches.append(match)
    return _convert_pair(*matches, in_cells=in_cells)


def _normalize_text(text: str) -> str:
    """A leading apostrophe is dropped: it marks text in a spreadsheet, and in our own CSV."""
    if len(text.strip()) > _MAX_TEXT_LENGTH:
        raise PointError(f"{text[:30]!r}… is too long for a point. Give one such as 43.73,7.42.")
    normalized = unicodedata.normalize("NFKC", text.translate(_TO_ASCII_SYMBOLS))
    return normalized.translate(_TO_ASCII_SYMBOLS).upper().strip().lstrip("'")


def _convert_pair(first: re.Match[str], second: re.Match[str], *, in_cells: bool) -> Coordinates:
    """Return the latitude first, where hemisphere letters identify it."""
    for number in (first[2], second[2]):
        if in_cells and _DIGIT_GROUP.fullmatch(number):
            raise PointError(
                f"{number} is ambiguous: its separator may mark thousands or decimals. Give rows "
                "and columns as digits alone, such as 1200."
            )
    if first[5] in ("E", "W") or second[5] in ("N", "S"):
        first, second = second, first
    if first[5] in ("E", "W") or second[5] in ("N", "S"):
        raise PointError(
            f"{second[0]} and {first[0]} are on the same axis. Give one N or S, and one E or W."
        )
    return _convert_to_degrees(first), _convert_to_degrees(second)


def _convert_to_degrees(match: re.Match[str]) -> float:
    sign, *numbers, hemisphere = match.groups("")
    degrees, minutes, seconds = (float(number.replace(",", ".") or 0) for number in numbers)
    if max(minutes, seconds) > 60:  # rounding can give 60 itself
        raise PointError(f"{match[0]} has over 60 minutes or seconds. Is it a decimal fraction?")
    magnitude = degrees + minutes / 60 + seconds / 3600
    return float(-magnitude if sign == "-" or hemisphere in ("S", "W") else magnitude)
