import re
import tracemalloc
import zipfile

import openpyxl
import pytest

from wavesearch.errors import InputError, PointError
from wavesearch.routing.endpoints import parse_endpoint
from wavesearch.routing.pair_table import PairTable

HEADER = ["name", "from_lat", "from_lon", "to_lat", "to_lon"]
COORDINATES = [45.1536, 3.0002, 45.1545, 3.0012]
EXPECTED_ENDPOINTS = ((45.1536, 3.0002), (45.1545, 3.0012))


def read_only_row(path):
    table = PairTable.read(path, in_cells=False)
    ((line, cells),) = table.rows
    assert table.parse_endpoints(cells) == EXPECTED_ENDPOINTS
    return line, cells[0]


def write_table(path, header=HEADER, name="a", delimiter=",", encoding="utf-8"):
    lines = [delimiter.join(map(str, row)) for row in (header, [name, *COORDINATES])]
    path.write_bytes("\r\n".join([*lines, ""]).encode(encoding))
    return path


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "-33.5,18.25",
        " (−33.5, 18.25) ",
        "-33,5; 18,25",
        "-33,5 18,25",
        "'-33.5,18.25",
        "33.5° S, 18.25° E",
        "33°30′S 18°15'00\"E",
        "18.25E 33.5S",
        "-3.35e+01,1.825e+01",
        "-335e-01,1825E-002",
        "-.335e2 1.825e1",
    ],
)
def test_parse_endpoint_accepts_pasted_formats(text):
    assert parse_endpoint(text) == (-33.5, 18.25)


@pytest.mark.parametrize("text", ["43,7,4", "43.7", "nan,nan", "1.5,2.5,3.5"])
def test_parse_endpoint_rejects_ambiguous_text(text):
    with pytest.raises(PointError):
        parse_endpoint(text)


@pytest.mark.parametrize("name", ["Café Müller", "Töölö", "São João", "Plaza España", "Ærø – x"])
@pytest.mark.parametrize(
    ("encoding", "delimiter"),
    [("cp1252", ","), ("cp1252", ";"), ("utf-16", "\t"), ("utf-8-sig", ","), ("utf-8", ",")],
)
def test_excel_text_formats_keep_names(tmp_path, name, encoding, delimiter):
    path = write_table(tmp_path / "pairs.csv", name=name, delimiter=delimiter, encoding=encoding)
    assert read_only_row(path) == (2, name)
    assert bool(PairTable.read(path, in_cells=False).warnings) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("name", "encoding"), [("Łódź", "cp1250"), ("Šťáhlavy", "cp1250"), ("東京、駅", "shift_jis")]
)
def test_other_code_page_gives_a_warning_with_the_remedy(tmp_path, name, encoding):
    path = write_table(tmp_path / "pairs.csv", name=name, encoding=encoding)
    read_only_row(path)
    (warning,) = PairTable.read(path, in_cells=False).warnings
    assert "read as Windows-1252" in warning or "read as Latin-1" in warning
    assert "save it as UTF-8" in warning


@pytest.mark.parametrize("number", ["1,000", "1.000", "12,345"])
def test_cell_index_with_a_thousands_separator_is_rejected(tmp_path, number):
    path = tmp_path / "pairs.csv"
    path.write_text(f"from_row;from_column;to\n{number};5;1 2\n1;5;{number} 2\n1000;5,0;1e3 200")
    table = PairTable.read(path, in_cells=True)
    for _, cells in table.rows[:2]:
        with pytest.raises(PointError, match=f"{number} is ambiguous"):
            table.parse_endpoints(cells)
    assert table.parse_endpoints(table.rows[2][1]) == ((1000, 5), (1000, 200))
    assert parse_endpoint("43,734; 7.418") == (43.734, 7.418)


@pytest.mark.parametrize(
    ("last_row", "is_skipped"),
    [
        ("Total,,,,", True),
        ("Grand Total:,4,6,8,10", True),
        (",SUMME,6,8,10", True),
        ("Total,9,9,7,7", False),  # a place of that name
        ("c,4,6,8,10", False),
    ],
)
def test_totals_row_is_skipped_with_a_warning(tmp_path, last_row, is_skipped):
    path = tmp_path / "pairs.csv"
    path.write_text(f"name,from_row,from_col,to_row,to_col\na,1,2,3,4\nb,3,4,5,6\n{last_row}\n")
    table = PairTable.read(path, in_cells=True)
    assert [line for line, _ in table.rows] == ([2, 3] if is_skipped else [2, 3, 4])
    assert ["line 4" in warning for warning in table.warnings] == [True] * is_skipped


def test_workbook_error_cell_costs_only_its_row(tmp_path):
    rows = [HEADER, ["#DIV/0!", *COORDINATES], ["b", "#N/A", 5e-05, 1, 2], ["c", 1, 5e-05, 1, 2]]
    path = write_workbook(tmp_path / "pairs.xlsx", pairs=rows, notes=[["#REF!"]])
    table = PairTable.read(path, in_cells=False)
    first, second, third = (cells for _, cells in table.rows)
    assert (first[0], table.parse_endpoints(first)) == ("#DIV/0!", EXPECTED_ENDPOINTS)
    assert table.parse_endpoints(third) == ((1, 5e-05), (1, 2))
    with pytest.raises(PointError, match="#N/A"):
        table.parse_endpoints(second)


@pytest.mark.parametrize("address", ["XFD20000", "XFD2", "XFD1", "F5000"])
def test_stray_workbook_cell_adds_no_row_and_little_memory(tmp_path, address):
    path = write_workbook(tmp_path / "pairs.xlsx", pairs=[HEADER, ["a", *COORDINATES]])
    workbook = openpyxl.load_workbook(path)
    workbook["pairs"][address] = "x"
    workbook.save(path)
    assert read_only_row(path) == (2, "a")
    if address == "XFD20000":
        tracemalloc.start()
        read_only_row(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak_bytes < 20_000_000


@pytest.mark.parametrize(
    ("cell_xml", "expected"),
    [
        ("><f>B2</f><v/>", "=B2"),
        ("><f>B2</f><v>0</v>", "=B2"),
        ("><f>B2</f><v>45.5</v>", "45.5"),
        (' t="str"><f>B2</f><v></v>', None),
    ],
)
def test_workbook_formula_is_its_saved_value_or_an_error(tmp_path, cell_xml, expected):
    rows = [HEADER, ["a", *COORDINATES], ["=B2"] * 5]
    template, path = write_workbook(tmp_path / "a.xlsx", pairs=rows), tmp_path / "pairs.xlsx"
    with zipfile.ZipFile(template) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            xml = re.sub(r"><f>B2</f>(<v ?/>|<v></v>)", cell_xml, source.read(name).decode())
            target.writestr(name, xml)
    table = PairTable.read(path, in_cells=False)
    assert table.rows[1:] == ([(3, [expected] * 5)] if expected else [])
    if expected == "=B2":
        with pytest.raises(PointError, match="'=B2' has no saved value"):
            table.parse_endpoints(table.rows[1][1])


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_ignored(tmp_path, state):
    old, new = ([HEADER, [name, *COORDINATES]] for name in ("old", "new"))
    path = write_workbook(tmp_path / "pairs.xlsx", old=old, new=new)
    workbook = openpyxl.load_workbook(path)
    workbook["old"].sheet_state = state
    workbook.save(path)
    assert read_only_row(path) == (2, "new")


def test_workbook_with_title_rows_and_other_sheets(tmp_path):
    rows = [[], ["Walks"], HEADER, [], ["NA", *COORDINATES]]
    path = write_workbook(tmp_path / "pairs.xlsx", notes=[["text"]], pairs=rows)
    assert read_only_row(path) == (5, "NA")


def test_workbook_with_two_pair_sheets_is_rejected(tmp_path):
    rows = [HEADER, ["a", *COORDINATES]]
    with pytest.raises(InputError, match="Several sheets"):
        read_only_row(write_workbook(tmp_path / "pairs.xlsx", first=rows, second=rows))


def test_text_named_as_workbook_is_rejected(tmp_path):
    with pytest.raises(InputError, match="as a workbook"):
        read_only_row(write_table(tmp_path / "pairs.xlsx"))


@pytest.mark.parametrize(
    "header",
    [
        "starttime,start station latitude,start station longitude,end station latitude,"
        "end station longitude",
        "total,StartPointLat,StartPointLng,EndPointLat,EndPointLng",
        "fare,pickup_latitude,pickup_longitude,dropoff_latitude,dropoff_longitude",
        "id,lat1,lon1,lat2,lon2",
        "name,From latitude (°),From longitude (°),To latitude (°),To longitude (°)",
    ],
)
def test_header_variants_name_the_endpoints(tmp_path, header):
    assert read_only_row(write_table(tmp_path / "pairs.csv", header.split(","))) == (2, "a")


def test_ambiguous_columns_are_named(tmp_path):
    header = ["start bike lat", "start dock lat", "start dock lon", "end lat", "end lon"]
    with pytest.raises(InputError, match="'start bike lat' and 'start dock lat'"):
        read_only_row(write_table(tmp_path / "pairs.csv", header))
