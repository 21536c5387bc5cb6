import json
import random
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import kacflow as kac

OPTIONS = "-n 1500 --seed 7 --quantile 0.9"
SAVED = f"stream volatility in.txt {OPTIONS} --checkpoint state.npz"
VALUES = np.random.default_rng(0).normal(size=12).round(4).tolist()
TIMES = [0, 1, 1, 2.5, 3, 3, 3, 4, 7, 8, 9, 9.5]
TIMED = [f"{t},{y}" for t, y in zip(TIMES, VALUES, strict=True)]


@pytest.fixture
def feed(kacflow):
    """Stream some lines. Gives the outcome and the objects printed."""

    def run(lines, line=SAVED):
        Path("in.txt").write_text("".join(f"{text}\n" for text in lines))
        outcome = kacflow(line)
        assert "Traceback" not in outcome.err
        return outcome, [json.loads(text) for text in outcome.out.splitlines()]

    return run


@pytest.fixture
def unbroken(feed):
    return lambda lines, more="": feed(lines, f"stream volatility in.txt {OPTIONS} {more}")[1]


def test_a_stream_has_the_bits_of_the_batch(kacflow, unbroken):
    rows = unbroken(["t,y", *TIMED[:5], "3,NA", *TIMED[5:]], "--time t --t0 -2 --dt 0.4")
    batch = kacflow(
        f"filter volatility --no-fit in.txt {OPTIONS} --time t --t0 -2 --dt 0.4 --json"
    ).json()
    for name in "mean", "sd", "mean_se", "predicted_mean", "ess":
        assert [row[name] for row in rows] == batch[name]
    assert [row["time"] for row in rows] == batch["index"]
    assert [row["quantiles"]["0.9"] for row in rows] == batch["quantiles"]["0.9"]
    for name in "log_likelihood", "log_likelihood_se":
        assert rows[-1][name] == batch[name]


def test_json_lines_with_dates_and_covariates(feed):
    lines = [
        '{"when": "2024-01-01", "y": 0, "u": 2, "site": "a"}',
        '{"u": 5, "y": null, "when": "2024-01-04"}',
        '{"when": "2024-01-05", "u": 0}',
        '{"when": "2024-01-05", "y": 1, "u"',
        '{"when": "2024-01-06", "y": 1, "u": 0}',
    ]
    line = "stream mine.py:Driven in.txt --time when --covariate u -n 20 --backend python"
    rows = feed(lines, line)[1]
    assert [row.get("mean") for row in rows] == [0, 6, None, None, 16]
    assert rows[1]["time"] == "2024-01-04"


@pytest.mark.parametrize("bad", ["2,oops", "2,inf", "0.5,1", ",1", "2,1,1", '2,"1', "2,1e300"])
def test_a_bad_row_changes_nothing(feed, unbroken, bad):
    outcome, rows = feed(["t,y", *TIMED[:3], bad, *TIMED[3:]], f"{SAVED} --time t")
    assert rows.pop(3).keys() == {"line", "error"}
    assert outcome.status == 2
    assert "Refused line 5 of in.txt" in outcome.err
    assert feed(["t,y", *TIMED[:3], bad, *TIMED[3:]], f"{SAVED} --time t")[0][:2] == (0, "")
    assert rows == unbroken(["t,y", *TIMED], "--time t")


@pytest.mark.parametrize("header", [["y"], []])
@pytest.mark.parametrize("start", [0, 6])
def test_a_restart_knows_a_replay_from_new_rows(feed, unbroken, start, header):
    before = feed(["y", *VALUES[:6]])[1]
    after = feed([*header, *VALUES[start:]], "stream volatility in.txt --checkpoint state.npz")[1]
    assert before + after == unbroken(VALUES)


@pytest.mark.parametrize("start", [0, 2, 4, 5, 6])
def test_times_tell_where_an_overlap_ends(feed, unbroken, start):
    before = feed(["t,y", *TIMED[:6]], f"{SAVED} --time t")[1]
    assert before + feed(TIMED[start:])[1] == unbroken(["t,y", *TIMED], "--time t")


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([*VALUES[:3], 9, *VALUES[4:]], "", "differs from them"),
        (VALUES[:5], "", "ends sooner"),
        (VALUES[6:], "--resume replay", "not a replay"),
        (VALUES, "--set rho=0.5", "rho"),
        (VALUES, "-n 99", "made with -n 1500"),
        (VALUES, "--dt 0.5", "made without --dt"),
    ],
)
def test_a_doubtful_restart_changes_nothing(feed, lines, options, message):
    feed(VALUES[:6])
    saved = Path("state.npz").read_bytes()
    assert message in feed(lines, f"{SAVED} {options}")[0].refusal()
    assert Path("state.npz").read_bytes() == saved


def test_alike_rows_are_no_proof_of_a_replay(feed):
    feed([0, 0, 1])
    assert "--resume" in feed([0, 0, 1, 2])[0].refusal()
    assert [row["row"] for row in feed([0, 0, 1, 2], f"{SAVED} --resume replay")[1]] == [3]
    assert [row["row"] for row in feed([0, 0], f"{SAVED} --resume onward")[1]] == [4, 5]


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        (["y", 1], "stream mine.py:Still in.txt", "observes 2 numbers"),
        (["y", 1], "stream mine.py:Driven in.txt", "--covariate"),
        (["t,y", "1,1"], "stream volatility in.txt --time t --t0 5", "t0"),
        (["t,y", "2,1", "1,1"], "stream volatility in.txt", "newest row first"),
        (["t;y", "1;1.120", "2;963"], "stream volatility in.txt", "grouped thousands"),
        (["y"], "stream volatility in.txt", "no data rows"),
        ([1], "stream volatility in.txt --checkpoint in.txt", "overwrite"),
        ([1], "stream volatility in.txt --checkpoint y.csv", "not a checkpoint"),
    ],
)
def test_a_mistake_in_the_setup_stops_the_stream(feed, lines, line, message):
    assert message in feed(lines, line)[0].refusal()


def test_each_row_is_answered_before_the_next_is_sent(process, unbroken):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(process(f"stream volatility {OPTIONS}"), **pipes) as child:
        print("y", file=child.stdin)
        for y, expected in zip(VALUES, unbroken(VALUES), strict=True):
            print(y, file=child.stdin)
            assert json.loads(child.stdout.readline()) == expected
    assert child.returncode == 0


@pytest.mark.parametrize("n_kills", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_a_killed_stream_resumes_to_the_unbroken_result(process, unbroken, folder, n_kills):
    values = kac.simulate(kac.models.Volatility(), 40 * n_kills, seed=1).observations.tolist()
    expected = unbroken(["step,y", *(f"{i},{y}" for i, y in enumerate(values))], "--time step")
    lines, moments, printed = Path("in.txt").read_text().splitlines(True), random.Random(1), {}

    def run(kills):
        # By turns from the start, and from the first row that has had no answer.
        start = moments.choice([0, len(printed)])
        stop = len(printed) + 30 if kills else len(values)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            process(f"{SAVED} --time step".replace("in.txt", "-")), **pipes
        ) as child:
            child.stdin.write("".join(lines[:1] + lines[1 + start : 1 + stop]))
            if kills:
                child.stdin.flush()
                out = [child.stdout.readline() for _ in range(moments.randrange(1, 12))]
                time.sleep(moments.uniform(0, 0.01))
                child.kill()
                out += child.stdout.readlines()
            else:
                out = child.communicate()[0].splitlines()
        assert child.returncode == (-9 if kills else 0)
        for row in map(json.loads, out):
            assert printed.setdefault(row["row"], row) == row

    for _ in range(n_kills):
        run(kills=True)
    run(kills=False)
    assert list(printed.values()) == expected
    assert not list(folder.glob(".kacflow-*"))
