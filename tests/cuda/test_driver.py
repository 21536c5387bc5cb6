import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kacflow.cli import main

MOCK = Path(__file__).with_name("mock_driver.py")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_nvidias_bindings_pass_on_what_the_driver_expects(tmp_path):
    pytest.importorskip("cuda.bindings")
    (tmp_path / "shim.c").write_text(runpy.run_path(str(MOCK))["SHIM"])
    build = "cc -shared -fPIC -Wl,-soname,libcuda.so.1 shim.c -o libcuda.so.1"
    subprocess.run(build.split(), cwd=tmp_path, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, MOCK], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def data(tmp_path):
    (tmp_path / "y.csv").write_text("shop,y\na,1\nb,-0.5\na,2\n")
    return str(tmp_path / "y.csv")


@pytest.mark.parametrize("before", ["", "import sys; sys.modules['cuda.bindings'] = None"])
def test_a_gpu_that_is_not_there_is_an_error(data, before):
    code = f"{before}\nfrom kacflow.cli import main\nmain()"
    line = [sys.executable, "-c", code, "filter", "volatility", data, "--device", "cuda"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "kacflow[cuda]" in done.stderr or (not before and "--device cpu" in done.stderr)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("model", "options", "status", "text"),
    [
        ("volatility", "--by shop --no-fit", 0, "2 series, 3 rows"),
        ("volatility", "--quantile 0.5 --resampling mckean --no-fit", 0, "3 rows"),
        pytest.param(
            "volatility", "--set rho=0.5 --set sigma=1", 0, "Fitted mu", marks=pytest.mark.slow
        ),
        ("ar1", "", 2, "--device needs --method particle"),
    ],
)
def test_the_command_line(simulator, capsys, data, model, options, status, text):
    with pytest.raises(SystemExit) as stop:
        main(["filter", model, data, *f"-n 300 --seed 1 --device cuda {options}".split()])
    assert text in "".join(capsys.readouterr())
    assert stop.value.code == status
    assert (simulator.n_launches > 0) == (status == 0)
