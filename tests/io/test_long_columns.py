"""`read_column` against `open_table`, which holds the whole file."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kacflow as kac
from kacflow.io import chunks, columns, open_table, write_table
from kacflow.io.columns import read_column
from kacflow.io.scanning import scan

VALUES = (1000 * np.random.default_rng(1).normal(size=1500)).tolist()
PLAIN = "id,y\n" + "".join(f"{i},{y!r}\n" for i, y in enumerate(VALUES))
GROUPED = "".join(f'{i},"{y:,.2f}"\n' for i, y in enumerate(VALUES))
SAVED = {
    "plain": PLAIN.encode(),
    "no last newline": PLAIN.rstrip().encode(),
    "windows": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": PLAIN.replace("\n", "\r").encode(),
    "utf-16": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "titles and notes": f"Débit à Assouan\n\n{PLAIN}Total,12\n\nSource: a survey\n".encode(
        "cp1252"
    ),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ",").encode(),
    "spaces": PLAIN.replace(",", " \t ").replace("\n", " \n  ").encode(),
    "padded": PLAIN.replace(",", " , ").encode(),
    "grouped": f"id,y\n{GROUPED}".encode(),
    "quoted lines": (
        "id,y\n" + "".join(f'"a, ""b""\n{i}x",{y}\n' for i, y in enumerate(VALUES))
    ).encode(),
    "missing": PLAIN.replace("\n7", "\n0,NA\n0,\n0,nan\n0,#N/A\n0,-inf\n7").encode(),
    "starts in column b": ("," + PLAIN.replace("\n", "\n,")).encode(),
    "a late decimal mark": ("id;y\n" + "1;2\n" * 3000 + "1;2,5\n" * 3000).encode(),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """So that a short file has a head, a tail and many chunks, cut at odd places."""
    for name, size in {"_HEAD": 2000, "_TAIL": 500, "_CHUNK": 700}.items():
        monkeypatch.setattr(columns, name, size)
    monkeypatch.setattr(chunks, "_CHUNK", 333)


@pytest.fixture
def read(tmp_path):
    def whole(content, name="y"):
        (path := tmp_path / "data.csv").write_bytes(content)
        return np.concatenate(list(read_column(path, name)))

    return whole


@pytest.mark.parametrize("form", SAVED)
def test_a_long_file_reads_as_a_table_does(tmp_path, form):
    (path := tmp_path / "data.csv").write_bytes(SAVED[form])
    table, column = open_table(path), read_column(path, " Y")
    np.testing.assert_array_equal(np.concatenate(list(column)), table.numbers("y"))
    assert (column.name, column.skipped) == ("y", table.skipped)


def test_gaps_and_repeated_headers_are_passed_over(read):
    assert read(f"{PLAIN}\n,\n{PLAIN}".encode()).tolist() == VALUES * 2
    assert read("".join(f"{y}\n\n" for y in VALUES).encode(), None).tolist() == VALUES
    assert read(b"y\n1\n\n2\n").tolist() == [1, 2]


@pytest.mark.parametrize("line", [3, 60, 700, 1499])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("5,12%", "'12%' is not a number"),
        ("5,1,2", "3 cells"),
        ('5,"1"2', "quotation"),
        ("5,1_0", "not a number"),
    ],
)
def test_a_bad_row_is_named_wherever_it_lies(read, line, row, message):
    lines = PLAIN.splitlines()
    lines[line - 1] = row
    with pytest.raises(kac.InputError, match=rf"data.csv, line {line}\b.*{message}"):
        read("\r\n".join(lines).encode())


def test_an_unclosed_quote_does_not_fill_the_memory(read, monkeypatch):
    monkeypatch.setattr(columns, "_LONGEST_ROW", 5000)
    with pytest.raises(kac.InputError, match=r"line 302: .*unclosed"):
        read(PLAIN.replace("\n300,", '\n"300,').encode())


def test_json_lines_and_parquet(read, tmp_path):
    lines = [json.dumps({"id": "a", "y": y}) for y in [*VALUES, None]]
    np.testing.assert_array_equal(read("\n".join(lines).encode(), None), [*VALUES, np.nan])
    with pytest.raises(kac.InputError, match="line 1502: it is not a JSON"):
        read("\n".join([*lines, "{"]).encode())
    values = np.append(np.tile(VALUES, 50), np.nan)
    write_table(path := tmp_path / "data.parquet", {"year": np.arange(len(values)), "y": values})
    np.testing.assert_array_equal(np.concatenate(list(read_column(path))), values)


def test_memory_does_not_follow_the_length(tmp_path, monkeypatch):
    monkeypatch.undo()
    (path := tmp_path / "long.csv").write_text(PLAIN + PLAIN.partition("\n")[2] * 800)
    column = iter(read_column(path, "y"))
    count = len(next(column))
    tracemalloc.start()
    count += sum(map(len, column))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 801 * len(VALUES)
    assert peak < path.stat().st_size / 2


NUMERALS = st.one_of(
    st.floats().map(repr),
    st.floats(-1e9, 1e9).map("{:.18e}".format),
    st.text("0123456789", min_size=1, max_size=35),
    st.text("019.eE+-naN", min_size=1, max_size=7),
    st.just("9007199254740993"),  # half way between two floats
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(NUMERALS, min_size=1, max_size=30))
def test_the_scanner_rounds_as_python_does_or_hands_back(cells):
    found = scan("".join(f"{cell}\n" for cell in cells).encode(), ",", 1, 0, ".")
    for i in set(range(len(cells))) - set(found.unusual[:, 3]):
        assert repr(found.values.item(i)) == repr(
            float("nan" if cells[i].lower() == "na" else cells[i])
        )


def test_the_scanner_takes_ordinary_numbers_itself():
    rng = np.random.default_rng(1)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-200, 10, 20_000)
    for spell in repr, "{:.18e}".format:
        found = scan("".join(spell(x) + "\n" for x in values.tolist()).encode(), ",", 1, 0, ".")
        assert len(found.unusual) == 0
        np.testing.assert_array_equal(found.values, values)
