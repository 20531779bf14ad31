from wavesearch.render.tables import format_block, format_table, replace_blocks


def parse_rows(table):
    return [[cell.strip() for cell in line[2:-2].split(" | ")] for line in table.splitlines()[2:]]


def test_format_table_formats_values_and_never_reads_text_as_number():
    rows = [{"a": value} for value in ("007", "1e3", "1.50", 12345, True, None)]
    expected = ["007", "1e3", "1.50", "12,345", "yes", "n/a"]
    assert parse_rows(format_table(rows)) == [[text] for text in expected]


def test_format_table_escapes_markup_in_cells_and_headers():
    table = format_table([{"a|b": "x\\|y\n<img> [z](url) < 5 m"}])
    assert table.startswith(r"| a\|b ")
    assert parse_rows(table) == [[r"x\\\|y \<img> \[z](url) < 5 m"]]


def test_marker_in_cell_does_not_end_block():
    page = format_block("results", format_table([{"a": "<!-- /results --> old"}]))
    assert replace_blocks(page, {"results": "new"}) == format_block("results", "new")
