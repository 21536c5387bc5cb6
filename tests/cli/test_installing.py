import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(source, folder, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("KACFLOW_CACHE", str(folder / "cache"))
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    pip = [programs / "python", "-m", "pip", "--quiet"]
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", CHECKOUT], check=True)
        (package,) = folder.glob("kacflow-*.whl")
    subprocess.run([*pip, "install", "--no-compile", package], check=True)

    arguments = [
        "filter",
        "--no-fit",
        "ar1",
        "y.csv",
        "--method",
        "particle",
        "--seed",
        "1",
        "--json",
        "--plot",
        "y.png",
    ]
    run = json.loads(subprocess.check_output([programs / "kacflow", *arguments, "-n", "20000"]))
    assert abs(run["log_likelihood"] + 5.249405) < 5 * run["log_likelihood_se"] < 0.1
    assert Path("y.png").stat().st_size > 0
