from pathlib import Path

import pytest

import kacflow as kac

WALK = """\
import math
import kacflow as kac
class Walk(kac.Model):
    def initial(self):
        return kac.Normal(0, 1)
    def observation(self, x):
        return kac.Normal(x, 1)
    def transition(self, x, rng):
"""


def test_the_catalogue(kacflow):
    assert list(kacflow("models --json").json()) == list(kac.models.BUILT_IN)
    assert "rho=0.97" in kacflow("models").out
    assert "gain       1        at least 0" in kacflow("models mine.py:Driven").out


def test_a_model_imports_its_neighbour_and_may_print(kacflow):
    Path("lab").mkdir()
    Path("lab/step_sizes.py").write_text("STEP = 3.0\n")
    body = "        print('moving')\n        return STEP\n"
    Path("lab/signal.py").write_text(f"from step_sizes import STEP\nprint('hi')\n{WALK}{body}")
    line = "filter lab/signal.py y.csv -n 100 --seed 1 --backend python"
    assert "overwrite" in kacflow(f"{line} -o lab/step_sizes.py").refusal()
    assert kacflow(f"{line} --json").json()["mean"][1:] == pytest.approx([3, 3])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("volatilty", "Did you mean volatility?"),
        ("absent.py:Walk", "Cannot read absent.py"),
        ("mine.py", "Choose mine.py:Driven or mine.py:Still"),
        ("mine.py:Fix", "no model class 'Fix'"),
        ("mine.py:Driven", "--covariate"),
    ],
)
def test_a_wrong_name(kacflow, name, message):
    assert message in kacflow(f"check {name}").refusal()


@pytest.mark.parametrize(
    ("ending", "line"),
    [
        ("        return x +\n", 9),
        ("        return x + typo\n", 9),
        ("        return x\nimport no_such_module\n", 10),
        ("        return x\n    def __post_init__(self):\n        1 / 0\n", 11),
    ],
)
def test_a_mistake_points_at_the_users_line(kacflow, ending, line):
    Path("walk.py").write_text(WALK + ending)
    assert f'walk.py", line {line}' in kacflow("filter walk.py:Walk y.csv").refusal()


def test_check_without_data(kacflow):
    found = kacflow("check volatility --json").json()
    assert (found["compiled"], found["vectorised"], found["names"]) == (True, True, ["x"])
    assert "1 float" in kacflow("check mine.py:Driven --covariate u --backend python").out


def test_check_says_what_stopped_vector_code(kacflow):
    body = "steps = [rng.normal()]\n        steps.append(x)\n        return sum(steps)"
    Path("walk.py").write_text(f"{WALK}        {body}\n")
    summary = kacflow("check walk.py").out
    assert "vector code: no" in summary
    assert "stopped by a list" in summary
