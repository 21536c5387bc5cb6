"""The compiled reader of long files against the plain one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kacflow as kac
from kacflow.io import reading
from kacflow.io.spans import Spans

KINDS = [
    ["1.5", "-2", "3e5", "", "NA", "#N/A", "inf", "1.250", "9007199254740993", "+7", " 4 ", "x"],
    ["1,5", "1,250", "-0,25", "12", "1.250,5", "1 000", ""],
    ["12", "-3", "007", "1234567890123456789", "5.0"],
    ["2024-01-31", "2024-2-29 9:05", "2023-02-29", "1900/03/01T23:59:59.25+01:30", "20240131", ""],
    ["2024-12-31 14:30:05Z", "2024-01-01 00:00-08:00", "2024-01-01 24:00", "1 Jan 2024", "2024-03"],
    ["01.02.2024", "13.02.2024 14:30", "2/13/2024", "3-3-2024", "1/2/24", "1/2/2024 3:00 pm", "NA"],
    ["Oslo", "Zürich ", '"a, b"', '"say ""no"""', '""', '"two\nlines"', 'a"b', '"open', "\t", ""],
]


def random_file(seed):
    rng = np.random.default_rng(seed)
    separator, columns = rng.choice(list(",;\t ")), []
    for kind in rng.integers(len(KINDS), size=rng.integers(1, 4)):
        cells = rng.choice(rng.choice(KINDS[kind], rng.integers(1, 4)), 6).tolist()
        quotes = '"' * (rng.random() < 0.8)
        columns.append(
            [quotes + c + quotes if separator in c and c[0] != '"' else c for c in cells]
        )
    lines = [separator.join(row) for row in zip(*columns, strict=True)]
    lines = ["A title", "", separator.join("abc"[: len(columns)])][rng.integers(4) :] + lines
    lines += ["", "Source: a survey", ""][: rng.integers(4)]
    ending, encoding = rng.choice(["\n", "\r\n"]), rng.choice(["utf-8", "utf-8-sig", "cp1252"])
    return ending.join(lines).encode(encoding)


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except kac.InputError as error:
        return str(error)


def contents(data):
    table = reading.parse_table("data", data, None, None)
    columns = {
        name: [outcome(read, name) for read in (table.text, table.exact_numbers, table.dates)]
        for name in table.names
    }
    return columns, table.kinds, table.lines, table.skipped, table.take([-1]).text(table.names[0])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_both_read_the_same_or_give_the_same_message(seed):
    plain = outcome(contents, data := random_file(seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_LONG_TEXT", range(10**6))
        assert outcome(contents, data) == plain


def test_an_ordinary_long_file_stays_in_its_bytes():
    dates = np.datetime64("1599-12-31T23:59:59") + 1_000_003 * np.arange(20_000)
    values = np.random.default_rng(1).normal(size=len(dates))
    rows = "".join(f'{d};{v!r};"A"\r\n' for d, v in zip(dates, values.tolist(), strict=True))
    data = f"Title\r\n\r\ndate;y;site\r\n{rows}".replace(".", ",").encode("utf-16")
    table = reading.parse_table("data", data, None, None)
    assert all(isinstance(cells, Spans) for cells in table._cells.values())
    np.testing.assert_array_equal(table.dates("date"), dates)
    np.testing.assert_array_equal(table.numbers("y"), values)
    assert table.text("site") == ["A"] * len(dates)
