import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import kacflow as kac

Y = [1, -0.5, 2]
EXACT = -5.249405
TRIPS = "trip,t,y\nb,0,1\na,5,2\nb,1,-0.5\n=c,0,0\nb,3,2\na,5.5,1\n"


def test_auto_is_exact_for_a_linear_gaussian_model(kacflow):
    outcome = kacflow("filter ar1 --no-fit y.csv -n 100 --json")
    found = outcome.json()
    assert (found["method"], found["log_likelihood_se"]) == ("kalman", 0)
    assert found["log_likelihood"] == pytest.approx(EXACT, abs=1e-6)
    assert found["mean"][0] == pytest.approx(0.5)
    assert "-n would need --method particle" in outcome.err
    found = kacflow("filter ar1 --no-fit y.csv --method particle --seed 1 --json").json()
    assert abs(found["log_likelihood"] - EXACT) < 5 * found["log_likelihood_se"]


def test_the_ensemble_gets_its_options(kacflow):
    options = "-n 30 --variant perturbed --inflation 1.1 --runs 2 --seed 1"
    found = kacflow(f"filter ar1 --no-fit y.csv --method ensemble {options} --json").json()
    run = kac.ensemble_filter(
        kac.models.AR1(), Y, n_members=30, variant="perturbed", inflation=1.1, n_runs=2, seed=1
    )
    assert found["mean"] == run.mean.tolist()
    assert found["log_likelihood_se"] == run.log_likelihood_se


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("filter volatility --no-fit y.csv --method kalman", "Use --method particle"),
        ("filter volatility --no-fit y.csv --inflation 1.1", "--inflation needs --method ensemble"),
        ("filter ar1 --no-fit y.csv --method kalman -n 5", "-n needs --method particle"),
        (
            "filter ar1 --no-fit y.csv --method ensemble --jitter 0.1",
            "--jitter needs --method particle",
        ),
        ("forecast volatility --no-fit y.csv --steps 0", "--steps must be"),
        # Three rows are too few for the fit, which these must therefore come before.
        ("forecast volatility y.csv --steps 2e9", "would need"),
        ("smooth volatility y.csv -n 2e9 --paths 2e9", "would need"),
        ("forecast volatility --no-fit y.csv --future nile.csv -o nile.csv", "overwrite"),
        ("check volatility --plot a.png", "need DATA"),
    ],
)
def test_options_that_do_not_go_together(kacflow, line, message):
    assert message in kacflow(line).refusal()


def test_smoothing(kacflow):
    found = kacflow("smooth volatility --no-fit y.csv -n 500 --lag 1 --seed 2 --json").json()
    run = kac.smooth(kac.models.Volatility(), Y, n_particles=500, lag=1, seed=2)
    assert (found["method"], found["mean"]) == ("fixed-lag", run.mean.tolist())


def test_a_forecast_goes_on_by_the_calendar(kacflow):
    Path("a.csv").write_text("month,y\n2024-10,1\n2024-11,-0.5\n2024-12,2\n")
    outcome = kacflow("forecast volatility --no-fit a.csv --steps 2 -n 500 --seed 2 -o out.csv")
    assert "2025-02-01" in outcome.out
    ahead = kac.particle_filter(kac.models.Volatility(), Y, n_particles=500, seed=2).forecast(2)
    assert kac.read_table("out.csv")["y_q0.975"].tolist() == list(
        ahead.observation.quantiles[0.975]
    )


def test_a_forecast_at_given_times_with_covariates(kacflow):
    Path("a.csv").write_text("t,u,y\n0,1,0\n1,2,1\n")
    Path("next.csv").write_text("t,u\n3,10\n3.5,0\n")
    line = "forecast mine.py:Driven a.csv --time t --covariate u -n 20 --backend python"
    assert "--future" in kacflow(line).refusal()
    assert kacflow(f"{line} --future next.csv --json").json()["mean"] == [5, 10]


def test_check_finds_the_outlier(kacflow):
    Path("a.csv").write_text("y\n0.1\n-0.2\n2.5\n0.3\n")
    line = "check volatility --no-fit a.csv -n 5000 --seed 1"
    assert "most ESS lost: line 4" in kacflow(f"{line} -o out.csv").out
    found = kacflow(f"{line} --json").json()
    assert found["vectorised"]
    assert found["costliest"][0] == np.argmax(found["residuals"]) == np.argmax(found["pit"]) == 2
    assert kac.read_table("out.csv")["pit"].tolist() == found["pit"]


@pytest.mark.parametrize("order", [1, -1])
def test_many_series_at_their_own_times(kacflow, order):
    header, *rows = TRIPS.splitlines()
    Path("a.csv").write_text("\n".join([header, *rows[::order]]))
    found = kacflow(
        "filter ar1 --no-fit a.csv --by trip --time t --json -o out.csv --plot a.png"
    ).json()
    alone = kac.kalman_filter(kac.models.AR1(), Y, times=[0, 1, 3])
    assert found["series"]["b"]["mean"] == alone.mean.tolist()
    parts = [run["log_likelihood"] for run in found["series"].values()]
    assert found["log_likelihood"] == pytest.approx(sum(parts))
    table = kac.read_table("out.csv")
    assert table["trip"].tolist() == ["b", "b", "b", "a", "a", "'=c"]
    assert table["t"].tolist() == [0, 1, 3, 5, 5.5, 0]


def test_each_series_may_have_its_own_grid_of_covariates(kacflow):
    Path("a.csv").write_text("site,t,y\n1,0,0\n1,2,0\n2,0,0\n2,1,0\n")
    Path("u.csv").write_text("Site,t,u\n1,0,3\n2,0,5\n")
    line = "filter mine.py:Driven a.csv --by site --time t --covariate-file u.csv"
    found = kacflow(f"{line} -n 20 --backend python --json").json()
    assert [run["mean"] for run in found["series"].values()] == [[0, 6], [0, 5]]


def test_a_fault_in_one_series_names_its_line_and_spares_the_others(kacflow):
    Path("a.csv").write_text(TRIPS + "b,2,1\n")
    line = "filter ar1 --no-fit a.csv --by trip --time t"
    outcome = kacflow(f"{line} --json -o out.csv")
    assert outcome.status == 2
    assert "line 8" in outcome.err
    assert list(json.loads(outcome.out)["failures"]) == ["b"]
    assert kac.read_table("out.csv")["trip"].tolist() == ["a", "a", "'=c"]
    assert "line 8" in kacflow(f"{line} --t0 9").refusal()  # when none has an answer
    assert "give --by" in kacflow("filter ar1 --no-fit a.csv --time t").refusal()


def test_keys_that_look_alike(kacflow, recwarn):
    rows = "site,y\nOrl\u00e9ans,1\nOrle\u0301ans,2\nOslo,1\nOSLO,2\n"
    Path("a.csv").write_text(rows, encoding="utf-8")
    outcome = kacflow("filter ar1 --no-fit a.csv --by site --json")
    assert [len(run["mean"]) for run in outcome.json()["series"].values()] == [2, 1, 1]
    assert "'Oslo' and 'OSLO' are taken as two series" in outcome.err


def test_the_exact_filter_smooths_forecasts_and_checks(kacflow):
    run = kac.kalman_filter(kac.models.AR1(), Y)
    smoothed = kacflow("smooth ar1 --no-fit y.csv --json").json()
    assert smoothed["method"] == "kalman"
    assert smoothed["mean"][-1] == pytest.approx(run.mean[-1])
    assert (
        kacflow("smooth ar1 --no-fit y.csv --method particle -n 300 --json").json()["method"]
        == "backward"
    )
    ahead = kacflow("forecast ar1 --no-fit y.csv --steps 2 --json").json()
    assert ahead["mean"] == pytest.approx([run.mean[-1] / 2, run.mean[-1] / 4])
    checks = kacflow("check ar1 --no-fit y.csv --json").json()
    assert checks["residuals"][0] == pytest.approx(0.5**0.5)


def test_the_bus_trips_filter_in_one_command(kacflow, data_folder):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    line = re.search(r"kacflow (filter constant-velocity [^`]*)", manual)[1].replace("\\\n", "")
    shutil.copy(data_folder / "series" / "route14_outbound.csv", ".")
    assert "16 series, 1,533 rows" in kacflow(line.replace("--plot trips.png", "")).out
    trips = kac.read_table("trips.csv")
    metres_a_second = 111_200 * np.hypot(0.6 * trips["vx_mean"], trips["vy_mean"])
    assert 2 < metres_a_second.mean() < 8
    assert metres_a_second.max() < 25
