import io
import sys
from pathlib import Path

import numpy as np
import pytest

import kacflow as kac


def test_one_level_gives_numbers_and_several_give_lists(kacflow):
    volume = np.sort(kac.read_table("nile.csv")["volume"])
    one = kacflow("quantile nile.csv --column volume --level 0.9 --json").json()
    assert [one[key] for key in ("low", "estimate", "high")] == volume[[83, 89, 95]].tolist()
    two = kacflow("quantile nile.csv --level 0.9 --level 0 --json -o q.csv --plot q.png").json()
    assert (two["estimate"], two["low"]) == ([volume[89], volume[0]], [volume[83], None])
    assert kac.read_table("q.csv")["estimate"].tolist() == two["estimate"]
    assert Path("q.png").stat().st_size > 0


def test_a_long_sorted_pipe(kacflow, monkeypatch):
    text = "".join(f"{i}\n" for i in range(1, 300_001))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    found = kacflow("quantile - --level 0.9 --json").json()
    assert found["n_values"] == 300_000
    assert abs(found["estimate"] / 300_000 - 0.9) <= found["rank_error"] < 1e-3


def test_the_summary_says_what_was_read(kacflow):
    Path("one.csv").write_text("A survey\n\nname;height\nAda;1,62\nBo;NA\n")
    assert kacflow("quantile one.csv").out.splitlines() == [
        "Quantiles of 1 value (1 missing), exact, with 95% intervals",
        "  0.5: 1.62  [-inf, inf]",
        "Read the column 'height'.",
        "Skipped as titles or notes: line 1.",
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n", "", "Choose one with --column: its columns are 'a', 'b'"),
        ("a,b\n1,2\n", "--column c", "no column 'c'"),
        ("a,b\n1,NA\n", "--column b", "no values in the column 'b'"),
        ("year,b\n1871,NA\n", "", "no values in the column 'b'"),
        ("a\n1\nten\n3\n", "", "line 3"),
        ("a\n1\n", "--level 90", "from 0 to 1"),
        ("a\n1\n", "-o data.csv", "overwrite the input"),
        ("a\n", "", "no data rows"),
        ("", "", "empty"),
    ],
)
def test_refusals(kacflow, text, options, message):
    Path("data.csv").write_text(text)
    assert message in kacflow(f"quantile data.csv {options}").refusal()
