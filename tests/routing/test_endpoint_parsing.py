import openpyxl
import pytest

from wavesearch.errors import InputError, PointError
from wavesearch.routing.endpoints import PairTable, parse_endpoint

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
