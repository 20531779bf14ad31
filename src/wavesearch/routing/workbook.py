"""Reading the cells of an .xlsx workbook as text, one row at a time."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openpyxl

from wavesearch.errors import InputError
from wavesearch.files import CORRUPT_FILE_ERRORS

_MAX_UNCOMPRESSED_BYTES = 200_000_000
_MAX_ROW_COUNT = 2**20  # Excel's limit


@dataclass(frozen=True)
class Sheet:
    """One worksheet, opened twice, since openpyxl reads either values or formulas."""

    values: Any
    formulas: Any
    is_uncalculated: bool  # libraries that write formulas store 0 as the value of each

    def read_rows(
        self, first_line: int = 1, columns: Sequence[int] | None = None
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield each non-empty row's number, from 1, and its cells at the indices `columns`.

        An error cell is its text, such as "#N/A". A formula without a saved value is its source.
        """
        bounds = first_line, _MAX_ROW_COUNT, 1, columns[-1] + 1 if columns else None
        for sheet in (self.values, self.formulas):
            sheet.reset_dimensions()  # the stored ones may be wrong, or span a stray cell
        rows = zip(
            self.values.iter_rows(*bounds),
            self.formulas.iter_rows(*bounds, values_only=True),
            strict=True,
        )
        for line, (cells, sources) in enumerate(rows, first_line):
            indices = columns or range(len(sources))
            if any(sources[index] is not None for index in indices):
                yield line, [self._format_cell(cells[index], sources[index]) for index in indices]

    def _format_cell(self, cell: Any, source: Any) -> str:
        # A formula whose saved value is empty text has the type "str".
        has_no_value = cell.data_type == "n" and (
            cell.value is None or (cell.value == 0 and self.is_uncalculated)
        )
        value = getattr(source, "text", source) if has_no_value else cell.value
        return "" if value is None else str(value)


@contextmanager
def open_visible_sheets(path: Path) -> Iterator[list[Sheet]]:
    """Yield the worksheets of `path` that are not hidden. Read errors become InputError."""
    try:
        # openpyxl warns about each feature that it ignores, such as data validation.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            archive = zipfile.ZipFile(file)
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                raise ValueError(f"it is above {_MAX_UNCOMPRESSED_BYTES:,} bytes when uncompressed")
            # openpyxl reports this attribute as set where it is absent.
            is_uncalculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
            values, formulas = (
                openpyxl.load_workbook(file, read_only=True, data_only=data_only).worksheets
                for data_only in (True, False)
            )
            yield [
                Sheet(value_sheet, formula_sheet, is_uncalculated)
                for value_sheet, formula_sheet in zip(values, formulas, strict=True)
                if value_sheet.sheet_state == "visible"
            ]
    except InputError:
        raise
    except (LookupError, TypeError, *CORRUPT_FILE_ERRORS) as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Save it as CSV.") from error
