"""Tables of starts and goals, as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from wavesearch.errors import InputError, PointError
from wavesearch.routing.endpoints import Coordinates, parse_coordinates, parse_endpoint

type NumberedRow = tuple[int, list[str]]  # its line in the file, from 1, and its cells

MAX_BYTES = 20_000_000
_MAX_HEADER_LINE = 30  # titles may precede the header
# Far above any real table's. Without them, a malformed file takes quadratic time.
_MAX_COLUMN_COUNT, _MAX_NAME_LENGTH, _MAX_LINES_PER_ROW = 16_384, 255, 255
# In order of preference. The last one decodes any bytes.
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252", "latin_1": "Latin-1"}
_ENDPOINT_WORDS = (
    "from|start|origin|source|pickup|1",
    "to|goal|end|dest|destination|target|dropoff|2",
)
_TOTAL_LABEL = re.compile(
    r"((grand|sub)\W?)?totals?|sum(me|ma|a)?|somme|totale|totaal|total g[eé]n[eé]ral"
    r"|gesamt(summe)?|(gesamt)?ergebnis|yhteensä|i alt"
)
_DEGREE_WORDS = ("lat|latitude", "lon|lng|long|longitude")
_CELL_WORDS = ("row", "col|column")


@dataclass(frozen=True)
class PairTable:
    header: list[str]
    rows: list[NumberedRow]
    endpoint_columns: list[list[int]]  # of the start and the goal: one column, or one per axis
    in_cells: bool  # whether endpoints are rows and columns, not latitudes and longitudes
    warnings: Sequence[str] = ()

    @classmethod
    def read(cls, path: Path, *, in_cells: bool) -> PairTable:
        """Return the table in a text or .xlsx file. `in_cells`: it holds rows and columns."""
        axis_words = _CELL_WORDS if in_cells else _DEGREE_WORDS
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        warnings: list[str] = []
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is above the limit of {MAX_BYTES:,} bytes. Split it.")
            if is_workbook:
                candidates = _read_sheets(path, axis_words)
            else:
                lines, warnings = _read_lines(path)
                candidates = [_split_lines(lines, delimiter) for delimiter in ",;\t|"]
        except OSError as error:
            raise InputError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
        tables = filter(None, (_split_header(rows, axis_words, path) for rows in candidates))
        if (table := next(tables, None)) is None:
            axes = ("row", "column") if in_cells else ("lat", "lon")
            names = ",".join(f"{endpoint}_{axis}" for endpoint in ("from", "to") for axis in axes)
            raise InputError(
                f"{path} has no header that names both endpoints. Begin it with {names}, and save "
                "it as UTF-8 CSV, or as a visible sheet of an .xlsx file."
            )
        if is_workbook and next(tables, None):
            raise InputError(f"Several sheets of {path} hold pairs. Save one as a file of its own.")
        header, rows, endpoint_columns = table
        if not rows:
            raise InputError(f"{path} has a header but no rows. Add the pairs.")
        pairs = cls(header, rows, endpoint_columns, in_cells, warnings)
        if not pairs._ends_with_totals():
            return pairs
        warning = f"Skipped line {rows[-1][0]} of {path.name}, which is a totals row."
        return replace(pairs, rows=rows[:-1], warnings=[*warnings, warning])

    def parse_endpoints(self, row: Sequence[str]) -> tuple[Coordinates, Coordinates]:
        """Return the start and the goal in the cells `row`, or raise PointError."""
        if "".join(row[len(self.header) :]).strip():
            raise PointError(
                f"The row has {len(row)} cells, but the header has {len(self.header)}. "
                "Put quotes around cells that hold the delimiter."
            )
        cells = self._pad_row(row)
        texts = [[cells[column] for column in columns] for columns in self.endpoint_columns]
        if formula := next((text for text in chain(*texts) if text.startswith("=")), None):
            raise PointError(
                f"The formula {formula[:30]!r} has no saved value. Open the table in a "
                "spreadsheet program, and save it again."
            )
        start, goal = (
            parse_endpoint(text[0], in_cells=self.in_cells)
            if len(text) == 1
            else parse_coordinates(text[0], text[1], in_cells=self.in_cells)
            for text in texts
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

    def _ends_with_totals(self) -> bool:
        """A place may be named "Total", so the row must also lack endpoints, or hold sums."""
        *rows, last_row = (row for _, row in self.rows)
        if not (rows and any(_TOTAL_LABEL.fullmatch(x.strip(" :").lower()) for x in last_row)):
            return False
        try:
            totals = [*chain(*self.parse_endpoints(last_row))]
        except PointError:
            return True
        pairs = []
        for row in rows:
            with suppress(PointError):
                pairs.append([*chain(*self.parse_endpoints(row))])
        sums = [sum(pair[index] for pair in pairs) for index in range(len(totals))]
        return all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(totals, sums, strict=True))

    def _pad_row(self, row: Sequence[str]) -> list[str]:
        return [*row, *[""] * len(self.header)][: len(self.header)]


def _split_header(
    rows: Iterator[NumberedRow], axis_words: Sequence[str], path: Path
) -> tuple[list[str], list[NumberedRow], list[list[int]]] | None:
    """Return the header, the non-empty rows after it and the endpoints' columns, if it has any."""
    for _, header in islice(rows, _MAX_HEADER_LINE):
        if columns := _find_endpoint_columns(header, axis_words, path):
            data_rows = [(line, cells) for line, cells in rows if "".join(cells).strip()]
            return [name.strip() for name in header], data_rows, columns
    return None


def _read_sheets(path: Path, axis_words: Sequence[str]) -> list[Iterator[NumberedRow]]:
    """Return the rows, from the header on, of each visible sheet that has a header."""
    from wavesearch.routing.workbook import open_visible_sheets  # openpyxl is slow to import

    tables = []
    with open_visible_sheets(path) as sheets:
        for sheet in sheets:
            for line, header in islice(sheet.read_rows(), _MAX_HEADER_LINE):
                if endpoint_columns := _find_endpoint_columns(header, axis_words, path):
                    # A stray cell far to the right must not widen every row.
                    last_index = max(map(max, endpoint_columns))
                    columns = [i for i, name in enumerate(header) if name or i < last_index]
                    tables.append(iter(list(sheet.read_rows(line, columns))))
                    break
    return tables


def _read_lines(path: Path) -> tuple[list[str], list[str]]:
    """Return the lines of a text file, and a warning unless its encoding is Unicode."""
    from charset_normalizer import from_bytes

    # Its plausibility score is disabled: tables are mostly digits and punctuation, and fail it.
    matches = from_bytes(path.read_bytes(), cp_isolation=list(_ENCODINGS), threshold=float("inf"))
    match = min(matches, key=lambda match: list(_ENCODINGS).index(match.encoding))
    warning = (
        f"{path.name} is not valid Unicode, so it was read as {_ENCODINGS[match.encoding]}. If "
        "names look wrong, save it as UTF-8 (“CSV UTF-8” in Excel) or as .xlsx."
    )
    lines = io.StringIO(str(match), newline=None).readlines()
    return lines, [] if match.encoding.startswith("utf") else [warning]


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
