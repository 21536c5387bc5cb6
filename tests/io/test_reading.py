import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kacflow.errors import InputError
from kacflow.io import open_table, read_table

CLEAN = "year,débit\n1871,11.25\n1872,-9.5\n1873,NA\n1874,963\n"
BODY = CLEAN.partition("\n")[2]
YEARS = [1871, 1872, 1873, 1874]
FLOW = [11.25, -9.5, np.nan, 963]
SPACED = CLEAN.replace(",", " ")

SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": SPACED,
    "aligned": "  year   débit\n  1871   11.25\n  1872    -9.5 \n  1873      NA\n  1874     963\n",
    "numpy header": "# " + SPACED,
    "numpy header with commas": "# " + CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": SPACED.replace(".", ",").replace("963", "963,0"),
    "quoted decimal commas": CLEAN.replace("11.25", '"11,25"').replace("-9.5", '"-9,5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "The Nile, at Aswan\n" + CLEAN,
    "many titles": "The Nile\nfrom 1871\nat Aswan\nby Cobb\nin 1978\nwith thanks\n\n" + CLEAN,
    "padded title": "The Nile,\n,\n" + CLEAN,
    "details": "Station,12\nExported,2024-01-31\n" + CLEAN,
    "note": CLEAN + "Source: Cobb, 1978, Biometrika\n",
    "note among spaces": "Nile flow\n" + SPACED + "(C) 1978 by Cobb\n",
    "total": CLEAN + "Total,964.75\n",
    "margin": "".join(f",{line}\n" for line in ["Nile,", *CLEAN.splitlines(), "See Cobb,"]),
    "empty rows": "\n" + CLEAN.replace("1872", "\n,\n  \n1872") + ",\n\n",
    "names": " YEAR , Débit \n" + BODY,
    "closing separators": CLEAN.replace("\n", ",\n"),
    "closing separators in the body": "year,débit\n" + BODY.replace("\n", ",\n"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    **{f"missing {word}": CLEAN.replace("NA", word) for word in ["", "NaN", "#N/A", "n/a"]},
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_table(save, content):
    table = open_table(save(content))
    assert [name.lower() for name in table.names] == ["year", "débit"]
    assert table.time_names == [table.resolve("year")]
    assert_array_equal(table.times("year"), YEARS)
    assert_array_equal(table.numbers("débit"), FLOW)


def test_columns_with_no_header_go_by_position(save):
    table = open_table(save(BODY))
    assert (table.names, table.time_names) == (["1", "2"], ["1"])
    assert_array_equal(table.numbers("2"), FLOW)


@pytest.mark.parametrize(
    ("header", "names"), [(",0,1", ["1 (1)", "0", "1 (3)"]), ("t,10,20", ["t", "10", "20"])]
)
def test_names_may_be_numbers(save, header, names):
    table = open_table(save(header + "\n0,1.5,2.5\n1,3.5,4.5\n2,5.5,6.5\n"))
    assert (table.names, table.n_rows) == (names, 3)


def test_lines_count_titles_blanks_and_breaks_inside_cells(save):
    table = open_table(save('Title\n\nt,y,note\n1,5,"a\nb"\n\n2,6,c\n3,x,d\nSource: me\n'))
    assert table.lines.tolist() == [4, 7, 8]
    assert table.skipped == (1, 9)
    assert table.text("note") == ["a\nb", "c", "d"]
    assert table.numeric_names == ["t", "y"]
    assert table.take([1, 0]).numbers("y").tolist() == [6, 5]
    assert table.take(table.lines > 99).n_rows == table.take([]).n_rows == 0
    with pytest.raises(InputError, match="line 8, column 'y': 'x' is not a number"):
        table.take(slice(None, None, -1)).numbers("y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("t,y\n", "no data rows"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table"),
        (b"PK\x03\x04 cut short", "as a workbook"),
        (b"PAR1\0 cut short", "as Parquet"),
        ("t,y\n1\n2,6\n3,7\n", "line 2: .* 1 cells"),
        ("t,y\n1,5\n2,6,0\n3,7\n", "line 3: .* 3 cells"),
        ("t,y\n1,5\n2,6\n3\n", "line 4: .* 1 cells"),
        ("t y\n1 5\n2 6\n3\n", "line 4: .* 1 cells"),
        ("city,y\nRome,5\nOslo,6\nNew York\n", "line 4: .* 1 cells"),
        ("t,y\n1,5.5,0\n2,6.5,0\n", "line 1: the header .* 2 names"),
        ('t,y,note\n1,5,"open\n2,6,b\n3,7,c\n', "line 2: .* quotation mark"),
        ("y\n1\n\n3\n", "line 3: this empty row"),
        ("y\n\n2\n3\n", "line 2: this empty row"),
        ("x,y\n1,2\n,\n3,4\n", "line 3: this empty row"),
        ("1,5\n7,25\n3,5\n", "'1,5' may be a decimal mark .* --decimal"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        open_table(save(content))


@pytest.mark.parametrize("bad", ["about 3.5", "about 3", "#DIV/0!", "(3)", "?", "1_0"])
@pytest.mark.parametrize("line", [2, 4, 6])
@pytest.mark.parametrize("clock", [False, True])
def test_a_bad_cell_is_never_taken_for_a_header_or_a_note(save, bad, line, clock):
    lines = ["y", "1", "2", "3", "4", "5"]
    lines[line - 1] = bad
    if clock:
        lines = [f"{t or 't'},{cell}" for t, cell in enumerate(lines)]
    with pytest.raises(InputError, match=f"line {line}"):
        read_table(save("\n".join(lines)))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y\n1\nNA\n3\n\n\n", [1, np.nan, 3]),
        ('y\n""\n2\n""\n', [np.nan, 2, np.nan]),
        ("NA\n2\n3\n", [np.nan, 2, 3]),
        ("y\n1,5\n7\n3,25\n", [1.5, 7, 3.25]),
        ("A title\nRiver level\n1\n2\nSource: me\n", [1, 2]),
    ],
)
def test_one_column(save, content, expected):
    table = open_table(save(content))
    (name,) = table.names
    assert_array_equal(table.numbers(name), expected)


def test_decimal_settles_whether_a_comma_separates(save):
    path = save("1,5\n7,25\n3,5\n")
    assert open_table(path, decimal=",").numbers("1").tolist() == [1.5, 7.25, 3.5]
    assert open_table(path, decimal=".").numbers("2").tolist() == [5, 25, 5]
    assert open_table(save("1871,1120\n1872,1160\n1873,963\n")).names == ["1", "2"]
    with pytest.raises(InputError, match="--decimal"):
        open_table(path, decimal="comma")


def test_other_separators_may_appear_in_text(save):
    table = open_table(save("t,y,tags\n1,2,a; b\n2,3,c; d\n3,4,e|f;g\n"))
    assert table.text("tags") == ["a; b", "c; d", "e|f;g"]


def test_rows_with_a_label_and_no_value_are_data(save):
    table = open_table(save("city,y\nOslo,\nBern,\nRome,5\nNew York,\n"))
    assert_array_equal(table.numbers("y"), [np.nan, np.nan, 5, np.nan])


def test_unknown_and_doubled_names(save):
    table = open_table(save("y,y,Ab,aB\n1,2,3,4\n"))
    assert table.numbers("aB").tolist() == [4]
    with pytest.raises(InputError, match=r"no column 'y'.* 'y \(1\)', 'y \(2\)', 'Ab'"):
        table.resolve("y")
    with pytest.raises(InputError, match="could be 'Ab' or 'aB'"):
        table.resolve("ab")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        open_table(tmp_path / "absent.csv")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert_array_equal(open_table("-").numbers("débit"), FLOW)


def test_data_frames_are_typed_and_oldest_first(save):
    frame = read_table(
        save("Log\ndate,y,id,who\n2024-01-03,1.5,9007199254740993,NA\n2024-01-02,,1,Ann\n")
    )
    assert frame["date"].dt.day.tolist() == [2, 3]
    assert_array_equal(frame["y"], [np.nan, 1.5])
    assert frame["id"].tolist() == [1, 9007199254740993]
    assert frame["who"].tolist() == ["Ann", "NA"]
    assert frame.attrs["skipped_lines"] == (1,)


@pytest.mark.parametrize(
    "content", ["t,y\n3,1\n1,2\n2,3\n", "t,day,y\n3,3,1\n2,2,2\n1,1,3\n", "x,y\n3,1\n2,2\n1,3\n"]
)
def test_only_a_single_clock_that_runs_backwards_reverses_the_rows(save, content):
    assert read_table(save(content))["y"].tolist() == [1, 2, 3]


def test_text_tables_need_neither_pandas_nor_duckdb(save, tmp_path):
    script = (
        "import sys; from kacflow.io import open_table, write_table;"
        "table = open_table(sys.argv[1]); write_table(sys.argv[2], {'t': table.times('date')});"
        "print(sorted({'pandas', 'duckdb'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, save("date,y\n31/01/2024,1\n"), tmp_path / "out.csv"]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def workbook(**sheets):
    """A minimal xlsx file. A tuple holds a date's serial number."""

    def cell(value):
        if isinstance(value, str) and value.startswith("#"):
            return f'<c t="e"><v>{value}</v></c>'
        if isinstance(value, str) and value.startswith("="):
            return f'<c r="A3"><f>{value[1:]}</f><v /></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        if isinstance(value, tuple):
            return f'<c s="1"><v>{value[0]}</v></c>'
        return "<c/>" if value is None else f"<c><v>{value}</v></c>"

    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    tabs = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    links = "".join(
        f'<Relationship Id="{name}" Type="{schema}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    parts = {
        "_rels/.rels": f'<Relationships><Relationship Id="book" Type="{schema}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook xmlns:r="{schema}"><sheets>{tabs}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
        "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
        "</styleSheet>",
    }
    for name, rows in sheets.items():
        body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        parts[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    return buffer.getvalue()


@pytest.mark.parametrize("decimal", [None, ","])
def test_workbook(save, decimal):
    rows = [["Flow"], [], ["date", "y"], [(45322,), 1.125], [(45323.5,), None], [(45324,), 963]]
    path = save(workbook(about=[["Read me"]], data=rows), "data.xlsx")
    table = open_table(path, decimal=decimal)
    assert table.lines.tolist() == [4, 5, 6]
    assert_array_equal(table.numbers("y"), [1.125, np.nan, 963])
    expected = np.array(["2024-01-31", "2024-02-01T12", "2024-02-02"], "datetime64[us]")
    assert_array_equal(table.times("date"), expected)


def test_errors_in_a_workbook_are_not_missing_values(save):
    rows = [["a", "b"], [1, 2], ["#N/A", "#DIV/0!"], [3, 4]]
    table = open_table(save(workbook(data=rows), "data.xlsx"))
    assert_array_equal(table.numbers("a"), [1, np.nan, 3])
    with pytest.raises(InputError, match="line 3, column 'b': '#DIV/0!'"):
        table.numbers("b")


def test_a_formula_that_was_never_calculated_is_not_a_missing_value(save):
    with pytest.raises(InputError, match="cell A3: its formula has never been calculated"):
        open_table(save(workbook(sheet1=[["y"], [1], ["=A2+1"], [3]]), "data.xlsx"))


@pytest.mark.parametrize("days", [("20240131.0", "20240201.0"), ("20 240 131", "20 240 201")])
def test_dates_that_were_written_as_numbers(save, days):
    table = open_table(save("date;y\n{};1\n{};2\n".format(*days)))
    assert_array_equal(table.times("date"), np.array(["2024-01-31", "2024-02-01"], "M8[us]"))


def test_a_workbook_with_two_tables_is_ambiguous(save):
    with pytest.raises(InputError, match="several sheets: 'a', 'b'"):
        open_table(save(workbook(a=[["y"], [1]], b=[["y"], [2]]), "data.xlsx"))


@pytest.mark.parametrize(
    ("file", "shape", "clocks", "column", "first", "last"),
    [
        ("series/nile.csv", (100, 2), ["year"], "volume", 1120, 740),
        ("series/svpdx.csv", (945, 2), ["date"], "pdx", -0.35553162, 2.188406027),
        ("series/GBP_vs_USD_9798.txt", (751, 4), ["YYYY/MM/DD"], "Jul.Day", 2450451, 2451544),
        ("series/nutria.txt", (120, 1), [], "1", 0.55, 2.65),
        ("series/bsflu.csv", (14, 4), ["date", "day"], "B", 1, 4),
        ("series/co2.csv", (2284, 2), ["date"], "co2", 316.1, 371.5),
        ("series/route14_outbound.csv", (1533, 12), ["timestamp"], "trip_id", 1091, 1113),
        ("regression/pima-indians-diabetes.data", (768, 9), [], "2", 148, 93),
        ("regression/pima532.csv", (532, 8), [], "glu", 86, 93),
        ("regression/sonar.all-data", (208, 61), [], "1", 0.02, 0.026),
        ("regression/RadiataPine.txt", (42, 4), [], "y", 3040, 3030),
        ("regression/radiata-data.csv", (42, 3), [], "1", 3040, 3030),
    ],
)
def test_public_data(data_folder, file, shape, clocks, column, first, last):
    frame = read_table(data_folder / file)
    assert frame.shape == shape
    assert frame[column].iloc[[0, -1]].tolist() == [first, last]
    assert open_table(data_folder / file).time_names == clocks
