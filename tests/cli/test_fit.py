import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import kacflow as kac

NILE = "local-level nile.csv --time year"


def test_a_saved_fit_serves_the_other_commands(kacflow):
    fit = kacflow(
        f"fit {NILE} --save fit.json -o table.csv --plot a.png --trace-plot b.png --json"
    ).json()
    assert fit["parameters"]["noise_sd"] ** 2 == pytest.approx(15099, rel=5e-4)
    assert fit == json.loads(Path("fit.json").read_text())
    assert kac.read_table("table.csv")["high"].tolist() == pytest.approx(list(fit["high"].values()))
    assert min(Path(name).stat().st_size for name in ("a.png", "b.png")) > 5000
    for command in "filter", "smooth", "forecast":
        wide, plain = (
            kacflow(f"{command} {NILE} --params fit.json --json {more}").json()
            for more in ("", "--plug-in")
        )
        assert wide["mean"] == plain["mean"]
        assert np.mean(wide["sd"]) > 1.02 * np.mean(plain["sd"])
        assert kacflow(f"{command} {NILE} --json").json() == wide
    changed = kacflow(f"filter {NILE} --params fit.json --set noise_sd=0 --json").json()
    assert max(changed["sd"]) < 1e-9
    assert "nile.csv" in kacflow(f"fit {NILE} --save nile.csv").refusal()
    assert Path("nile.csv").read_text().startswith("year")


def test_a_built_in_is_fitted_unless_values_are_given(kacflow):
    shown = kacflow(f"filter {NILE} --set noise_sd=122.876").out
    assert "level_sd  38.33" in shown
    assert "Fitted level_sd first" in shown
    for more in "--no-fit", "--set level_sd=1 --set noise_sd=1":
        assert "parameters" not in kacflow(f"filter {NILE} {more} --json").json()
    assert "with --set" in kacflow("filter ar1 y.csv").refusal()
    assert "--quantile must" in kacflow("filter ar1 y.csv --quantile 95").refusal()


def test_each_series_gets_its_own_fit(kacflow):
    flow = kac.read_table("nile.csv")["volume"]
    rows = [f"{key},{value * scale}" for key, scale in (("a", 1), ("b", 0.01)) for value in flow]
    Path("two.csv").write_text("\n".join(["site,flow", *rows]))
    Path("three.csv").write_text("\n".join(["site,flow", "short,1", *rows]))
    series = kacflow("filter local-level two.csv --by site --json").json()["series"]
    assert [series[key]["parameters"]["noise_sd"] for key in "ab"] == pytest.approx(
        [122.876, 1.22876], rel=1e-4
    )
    outcome = kacflow("smooth local-level three.csv --by site")
    assert (outcome.status, "1.229" in outcome.out) == (2, True)
    assert "In series short: The data has 1 value, too few" in outcome.err


def test_priors_and_the_evidence(kacflow):
    priors = "--prior 'level_sd=uniform(0, 200)' --prior 'noise_sd=kac.Normal(mean=0, sd=200)'"
    fit = kacflow(f"fit {NILE} --method smc2 {priors} --seed 1 --json").json()
    grid = np.arange(4, 200, 8.0)
    flow = kac.read_table("nile.csv")["volume"].to_numpy()
    likelihood = sum(
        np.exp(
            kac.kalman_filter(kac.models.LocalLevel(level_sd=a, noise_sd=b), flow).log_likelihood
            + kac.Normal(0, 200).log_density(b)
        )
        for a in grid
        for b in grid
    )
    assert (
        abs(fit["log_evidence"] - np.log(likelihood * 64 * 2 / 200))
        < 5 * fit["log_evidence_se"]
        < 0.1
    )
    for prior in "level_sd", "level_sd=Nothing(1)", "level_sd=Normal(__import__('os'))":
        assert "NAME=LAW" in kacflow(f'fit {NILE} --method pmmh --prior "{prior}"').refusal()
    assert "--prior needs" in kacflow(f"fit {NILE} {priors}").refusal()


@pytest.mark.filterwarnings("default::kacflow.ConvergenceWarning")
def test_a_fit_that_does_not_converge_exits_with_1_and_is_kept(kacflow):
    Path("unfinished-fit-1.json").write_text("mine")
    outcome = kacflow(f"fit {NILE} --method pmmh --draws 1e6 --seconds 1e-9")
    assert outcome.status == 1
    assert "has not converged" in outcome.err
    assert Path("unfinished-fit-1.json").read_text() == "mine"
    assert kacflow(f"fit {NILE} --method pmmh --resume unfinished-fit-2.json").status == 0
    assert json.loads(Path("unfinished-fit-2.json").read_text())["converged"]
    Path("flat.csv").write_text("y\n" + "3\n" * 20)
    assert kacflow("filter local-level flat.csv").status == 1


def test_a_users_model_with_no_default(kacflow):
    Path("own.py").write_text(
        "import kacflow as kac\n"
        "class Own(kac.models.LocalLevel):\n"
        "    level_sd: float = kac.param(low=0)\n"
    )
    assert kacflow("fit own.py nile.csv --time year -o fit.json").status == 0
    found = kacflow("filter own.py nile.csv --time year --params fit.json --json").json()
    assert found["log_likelihood"] == pytest.approx(-632.5456251, abs=1e-6)


@pytest.mark.slow
def test_ctrl_c_saves_the_draws(process):
    line = f"fit {NILE} --method pmmh --draws 1e6 --save fit.json"
    subprocess.run(process(f"fit {NILE}"), check=True)
    with subprocess.Popen(process(line), stdout=subprocess.DEVNULL) as running:
        time.sleep(6)
        running.send_signal(signal.SIGINT)
        assert running.wait() == 130
    assert kac.Fit.load("fit.json", kac.models.LocalLevel).draws["level_sd"].size > 100
