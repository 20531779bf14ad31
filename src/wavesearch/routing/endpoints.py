"""Parsing starts and goals as people type them, and tables of them as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from wavesearch.errors import InputError, PointError
from wavesearch.files import CORRUPT_FILE_ERRORS

type NumberedRow = tuple[int, list[str]]  # its line in the file, from 1, and its cells

MAX_BYTES = 20_000_000
_MAX_WORKBOOK_BYTES = 10 * MAX_BYTES  # uncompressed
_MAX_HEADER_LINE = 30  # titles may precede the header
# Far above any real table's. Without them, a malformed file takes quadratic time.
_MAX_COLUMN_COUNT, _MAX_NAME_LENGTH, _MAX_LINES_PER_ROW = 16_384, 255, 255
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_ENDPOINT_WORDS = (
    "from|start|origin|source|pickup|1",
    "to|goal|end|dest|destination|target|dropoff|2",
)
_DEGREE_WORDS = ("lat|latitude", "lon|lng|long|longitude")
_CELL_WORDS = ("row", "col|column")


@dataclass(frozen=True)
class PairTable:
    header: list[str]
    rows: list[NumberedRow]
    endpoint_columns: list[list[int]]  # of the start and the goal: one column, or one per axis

    @classmethod
    def read(cls, path: Path, *, in_cells: bool) -> PairTable:
        """Return the table in a text or .xlsx file. `in_cells`: it holds rows and columns."""
        axis_words = _CELL_WORDS if in_cells else _DEGREE_WORDS
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is above the limit of {MAX_BYTES:,} bytes. Split it.")
            is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
            candidates = _read_sheets(path) if is_workbook else _split_by_each_delimiter(path)
        except OSError as error:
            raise InputError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
        tables = filter(None, (cls._parse_rows(rows, axis_words, path) for rows in candidates))
        if (table := next(tables, None)) is None:
            axes = ("row", "column") if in_cells else ("lat", "lon")
            names = ",".join(f"{endpoint}_{axis}" for endpoint in ("from", "to") for axis in axes)
            raise InputError(
                f"{path} has no header that names both endpoints. Begin it with {names}, and save "
                "it as CSV or .xlsx."
            )
        if is_workbook and next(tables, None):
            raise InputError(f"Several sheets of {path} hold pairs. Save one as a file of its own.")
        if not table.rows:
            raise InputError(f"{path} has a header but no rows. Add the pairs.")
        return table

    @classmethod
    def _parse_rows(
        cls, rows: Iterator[NumberedRow], axis_words: Sequence[str], path: Path
    ) -> PairTable | None:
        for _, header in islice(rows, _MAX_HEADER_LINE):
            if columns := _find_endpoint_columns(header, axis_words, path):
                data_rows = [(line, cells) for line, cells in rows if "".join(cells).strip()]
                return cls([name.strip() for name in header], data_rows, columns)
        return None

    def parse_endpoints(self, row: Sequence[str]) -> tuple[Coordinates, Coordinates]:
        """Return the start and the goal in the cells `row`, or raise PointError."""
        if "".join(row[len(self.header) :]).strip():
            raise PointError(
                f"The row has {len(row)} cells, but the header has {len(self.header)}. "
                "Put quotes around cells that hold the delimiter."
            )
        cells = self._pad_row(row)
        texts = ([cells[column] for column in columns] for columns in self.endpoint_columns)
        start, goal = (
            parse_endpoint(*text) if len(text) == 1 else parse_coordinates(*text) for text in texts
        )
        return start, goal

    def join_result(self, row_index: int, result: Mapping[str, object]) -> dict[str, object]:
        """Return a row's line, its cells, and `result`. Clashing column names get a prefix."""
        line, row = self.rows[row_index]
        record: dict[str, object] = {"line": line}
        for name, cell in zip(self.header, self._pad_row(row), strict=True):
            while name in record or name in result:
                name = f"input_{name}"
            record[name] = cell.strip()
        return {**record, **result}

    def _pad_row(self, row: Sequence[str]) -> list[str]:
        return [*row, *[""] * len(self.header)][: len(self.header)]


def _read_sheets(path: Path) -> list[Iterator[NumberedRow]]:
    import pandas

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
                raise ValueError(f"it is above {_MAX_WORKBOOK_BYTES:,} bytes when uncompressed")
        sheets = pandas.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (KeyError, TypeError, *CORRUPT_FILE_ERRORS) as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Save it as CSV.") from error
    return [enumerate(sheet.to_numpy().tolist(), 1) for sheet in sheets.values()]


def _split_by_each_delimiter(path: Path) -> list[Iterator[NumberedRow]]:
    from charset_normalizer import from_bytes

    # Its plausibility score is disabled: tables are mostly digits and punctuation, and fail it.
    matches = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=float("inf"))
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default="")
    lines = io.StringIO(str(match), newline=None).readlines()
    return [_split_lines(lines, delimiter) for delimiter in ",;\t|"]


def _split_lines(lines: Sequence[str], delimiter: str) -> Iterator[NumberedRow]:
    """An unmatched quote affects its own line, and not those after it."""
    index = 0
    while index < len(lines):
        following = (lines[i] for i in range(index, min(index + _MAX_LINES_PER_ROW, len(lines))))
        reader = csv.reader(following, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, line_count = next(reader), reader.line_num
        except csv.Error:
            cells, line_count = lines[index].rstrip("\n").replace('"', "").split(delimiter), 1
        yield index + 1, cells
        index += line_count


def _find_endpoint_columns(
    header: Sequence[str], axis_words: Sequence[str], path: Path
) -> list[list[int]] | None:
    """Return the column indices of the start and the goal, or None if `header` lacks one."""
    if len(header) > _MAX_COLUMN_COUNT:
        return None
    names = [_split_words(name[:_MAX_NAME_LENGTH]) for name in header]

    def match_name(pattern: str) -> list[int]:
        return [index for index, words in enumerate(names) if re.fullmatch(pattern, "".join(words))]

    def match_words(*patterns: str) -> list[int]:
        return [
            index
            for index, words in enumerate(names)
            if all(any(re.fullmatch(pattern, word) for word in words) for pattern in patterns)
        ]

    endpoint_matches = []
    for endpoint in _ENDPOINT_WORDS:
        alternatives = (  # as "from_lat", as "from", and as "start station latitude"
            [match_name(f"({endpoint})({axis})|({axis})({endpoint})") for axis in axis_words],
            [match_name(rf"(?!\d)({endpoint})")],
            [match_words(endpoint, axis) for axis in axis_words],
        )
        if (matches := next(filter(all, alternatives), None)) is None:
            return None
        endpoint_matches.append(matches)
    all_matches = [indices for matches in endpoint_matches for indices in matches]
    if len({indices[0] for indices in all_matches}) < len(all_matches):
        return None  # one cell holds several names, so the line was split by the wrong delimiter
    for indices in all_matches:
        if len(indices) > 1:
            duplicates = " and ".join(repr(header[index]) for index in indices)
            raise InputError(f"The columns {duplicates} of {path} mean the same. Rename one.")
    return [[indices[0] for indices in matches] for matches in endpoint_matches]


def _split_words(name: str) -> list[str]:
    """Return the lower-case words of a column name, without a unit in parentheses."""
    separated = re.sub(r"\(.*\)|(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", separated.lower())


type Coordinates = tuple[float, float]  # latitude and longitude, or row and column

_NUMBER = r"(\d+(?:[.,]\d*(?:E[+-]\d\d)?)?|[.,]\d+)"
# Groups: sign, degrees, minutes, seconds, hemisphere.
_COORDINATE = re.compile(
    rf"([+-]?){_NUMBER}\s*(?:°\s*(?:{_NUMBER}\s*'\s*(?:{_NUMBER}\s*(?:\"|'')\s*)?)?)?([NSEW]?)"
)
_MAX_TEXT_LENGTH = 200  # this also keeps every number finite
_TO_ASCII_SYMBOLS = str.maketrans("−–′’”º", "--''\"°")


def parse_endpoint(text: str) -> Coordinates:
    """Return the coordinates in "43.73,7.42", "43,73; 7,42" or "43°44'04"N 7°25'05"E"."""
    normalized = _normalize_text(text).strip("()[] ")
    interpretations = {
        _convert_pair(first, second)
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


def parse_coordinates(first: str, second: str) -> Coordinates:
    """Return the coordinates in the two table cells `first` and `second`."""
    matches = []
    for text in (first, second):
        if not (match := _COORDINATE.fullmatch(_normalize_text(text))):
            cause = f"Cannot read {text!r} as a coordinate" if text.strip() else "A cell is empty"
            raise PointError(f"{cause}. Give a number, such as 43.7345.")
        matches.append(match)
    return _convert_pair(*matches)


def _normalize_text(text: str) -> str:
    """A leading apostrophe is dropped: it marks text in a spreadsheet, and in our own CSV."""
    if len(text.strip()) > _MAX_TEXT_LENGTH:
        raise PointError(f"{text[:30]!r}… is too long for a point. Give one such as 43.73,7.42.")
    normalized = unicodedata.normalize("NFKC", text.translate(_TO_ASCII_SYMBOLS))
    return normalized.translate(_TO_ASCII_SYMBOLS).upper().strip().lstrip("'")


def _convert_pair(first: re.Match[str], second: re.Match[str]) -> Coordinates:
    """Return the latitude first, where hemisphere letters identify it."""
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
