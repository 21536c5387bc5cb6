import csv
import errno
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kacflow.errors import InputError
from kacflow.io import atomic_path, open_table, refuse_overwrite, write_table

COLUMNS = {
    "date": np.array(["2024-01-31", "2024-02-01"], "datetime64[us]"),
    "mean": [0.1 + 0.2, np.nan],
    "n": [1, -2],
    "who": ['a,"b"', "é"],
}


def test_csv(tmp_path, capsys):
    expected = 'date,mean,n,who\n2024-01-31,0.30000000000000004,1,"a,""b"""\n2024-02-01,,-2,é\n'
    write_table(tmp_path / "out.csv", COLUMNS)
    assert (tmp_path / "out.csv").read_bytes() == expected.encode()
    write_table("-", COLUMNS)
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("name", ["out.tsv", "out [1]*.parquet"])
def test_other_formats_read_back(tmp_path, name):
    write_table(tmp_path / name, COLUMNS)
    assert os.listdir(tmp_path) == [name]
    table = open_table(tmp_path / name)
    assert table.names == list(COLUMNS)
    assert_array_equal(table.times("date"), COLUMNS["date"])
    assert_array_equal(table.numbers("mean"), COLUMNS["mean"])
    assert table.text("who") == COLUMNS["who"]


def test_times_of_day_and_empty_rows(capsys):
    write_table("-", {"t": np.array(["2024-01-31", "NaT", "2024-01-31T06"], "datetime64[ns]")})
    assert capsys.readouterr().out == "t\n2024-01-31T00:00:00\nNA\n2024-01-31T06:00:00\n"


def test_text_is_never_a_formula(capsys):
    write_table("-", {"=A1": ["=1+1", "+A1", "-A1", "@A1", " =A1", "-1.5", "a=b"]})
    cells = [cell for (cell,) in csv.reader(capsys.readouterr().out.splitlines())]
    assert cells == ["'=A1", "'=1+1", "'+A1", "'-A1", "'@A1", "' =A1", "-1.5", "a=b"]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    rows=st.lists(
        st.tuples(st.floats(), st.floats(), st.datetimes(), st.text('ab é,;|"\t\n', max_size=6)),
        min_size=1,
        max_size=8,
    ),
    names=st.lists(st.sampled_from(["x", "y", "when", "label"]), unique=True),
    suffix=st.sampled_from([".csv", ".tsv"]),
)
def test_round_trip(tmp_path_factory, rows, names, suffix):
    x, y, when, label = zip(*rows, strict=True)
    everything = {
        "x": np.array(x),
        "y": np.array(y),
        "when": np.array(when, "datetime64[us]"),
        "label": [f"a{text}z" for text in label],
    }
    columns = {name: everything[name] for name in [*names, "x"]}
    path = tmp_path_factory.getbasetemp() / f"round_trip{suffix}"
    write_table(path, columns)
    table = open_table(path)
    assert table.names == list(columns)
    for name, expected in columns.items():
        read = {"when": table.times, "label": table.text}.get(name, table.numbers)
        assert_array_equal(read(name), expected)


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("out.csv", {"a": [1], "b": [1, 2]}, "one length"),
        ("out.csv", {"a": [[1]]}, "one-dimensional"),
        ("out.xlsx", {"a": [1]}, r"\.csv"),
        ("out.jpg", {"a": [1]}, r"\.csv"),
        ("absent/out.csv", {"a": [1]}, "no folder"),
        (".", {"a": [1]}, "is a folder"),
    ],
)
def test_what_cannot_be_written(tmp_path, name, columns, message):
    with pytest.raises(InputError, match=message):
        write_table(tmp_path / name, columns)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), InputError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_failure_leaves_the_old_file(save, failure, raised):
    path = save("old")

    def write():
        with atomic_path(path) as temporary:
            assert (temporary.parent, temporary.suffix) == (path.parent, ".csv")
            temporary.write_text("half")
            raise failure

    with pytest.raises(raised):
        write()
    assert path.read_text() == "old"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")
def test_permissions_and_links_are_ordinary(save, tmp_path):
    old = save("old")
    write_table(tmp_path / "new.csv", {"a": [1]})
    assert (tmp_path / "new.csv").stat().st_mode == old.stat().st_mode

    old.chmod(0o640)
    link = tmp_path / "link.csv"
    link.symlink_to(old)
    write_table(link, {"a": [1]})
    assert link.is_symlink()
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("a\n1\n", 0o640)


def test_an_input_is_never_overwritten(save, tmp_path):
    source = save("y\n1\n")
    os.link(source, tmp_path / "alias.csv")
    for output in [source, str(source), tmp_path / "alias.csv"]:
        with pytest.raises(InputError, match="would overwrite the input"):
            refuse_overwrite(output, ["local-level", "-", None, source])
    for output in [None, "-", tmp_path / "new.csv", save("", "other.csv")]:
        refuse_overwrite(output, [source])
