"""Lanes that run side by side, through any branches and loops, do what each does in Python."""

import math
import random

import numpy as np
import pytest

from kacflow.compiler.memory import Floats, address_of, local_floats, offset
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import LANES, attempt, each_lane

TABLE = np.array([3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0])
FAILED = -12345.0


class Author:
    """Writes a random function. `a`, `b` and `k` differ by lane, while `n` and `m` start shared."""

    def __init__(self, seed):
        self.pick, self.n_loops = random.Random(seed).choice, 0

    def whole(self):
        return self.pick(["k", "n", "m", "m", "k + m", "2", "int(abs(a)) % 5", "n // (k % 3 + m)"])

    def index(self):
        return self.pick([f"({self.whole()}) % 7"] * 6 + ["m", "1", "k % 8"])  # some out of bounds

    def real(self):
        items = [f"{array}[{self.index()}]" for array in ("TABLE", "v", "w")]
        return self.pick(["a", "b", "0.5", "v.sum()", f"({self.whole()}) * 0.25", *items])

    def test(self):
        return self.pick([f"{self.real()} > {self.real()}", f"({self.whole()}) % 3 == 0", "m < n"])

    def simple(self):
        return self.pick([
            f"a = ({self.real()} - 0.75 * {self.real()}) % 7",
            f"b = min(abs({self.real()}), 9.0) * 0.5 + {self.pick(['a', '1'])}",
            f"k = (k * 3 + {self.whole()}) % 11",
            "m = (m + 1) % 7",
            f"v[{self.index()}] = {self.real()} % 5",
            "v = 0.5 * w + a",
            "w = v.copy()",
            "v, w = w, v",
            "w = np.zeros(7)",
            "w[:] = TABLE",
        ])  # fmt: skip

    def statement(self, depth, in_loop):
        kind = self.pick(["simple"] * 2 + ["if", "else", "for", "while", "leave"] * (depth > 0))
        if kind == "simple":
            return [self.simple()]
        if kind == "leave":
            ways = [f"return a + {self.real()}", *["break", "continue"] * 2 * in_loop]
            return [f"if {self.test()}:", f"    {self.pick(ways)}"]
        if kind in ("if", "else"):
            otherwise = ["else:", *self.block(depth - 1, in_loop)] * (kind == "else")
            return [f"if {self.test()}:", *self.block(depth - 1, in_loop), *otherwise]
        self.n_loops += 1
        i, body = f"i{self.n_loops}", self.block(depth - 1, True)
        if kind == "for":
            return [f"for {i} in range({self.whole()}):", f"    b += {i}", *body]
        return [
            f"{i} = 0",
            f"while {i} < 4 and {self.test()}:",
            f"    {i} += 1",
            *body,
            f"k += {i}",
        ]

    def block(self, depth, in_loop=False):
        statements = (self.statement(depth, in_loop) for _ in range(self.pick([2, 3])))
        return [f"    {line}" for statement in statements for line in statement]

    def function(self):
        start = "b, k, m, v, w = 1.0, int(a * 9), 1, TABLE * a, TABLE + 1"
        end = "return a + 3 * b + 5 * k + 7 * m + (v * TABLE).sum() + w[2]"
        source = "\n".join(["def f(a, n):", f"    {start}", *self.block(3), f"    {end}"])
        exec(source, scope := {"np": np, "TABLE": TABLE, "__name__": "written"})
        return scope["f"], source


def over_lanes(function):
    def action(a, n, result):
        result[0] = function(float(a), n)

    def visit(lane, values, n):
        result = local_floats(1)
        values[lane] = result[0] if attempt(action, values[lane], n, result) else FAILED

    def entry(values: Floats, size: int, n: int) -> int:
        for start in range(0, size, LANES):
            each_lane(visit, offset(values, start), n)
        return 0

    return entry


def assert_same_as_python(function, source=""):
    entry = over_lanes(function)
    library = compile_functions(entry)
    for n in 0, 2, 5:
        found = np.random.default_rng(n).uniform(0, 4, 8 * LANES)
        expected = found.copy()
        library["entry"](address_of(found), len(found), n)
        entry(expected, len(expected), n)
        np.testing.assert_allclose(found, expected, 1e-11, 1e-11, err_msg=source)
    return library.obstacles


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 40))]
)
def test_random_programs(seed):
    function, source = Author(seed).function()
    assert assert_same_as_python(function, source) == [], source


def long_arrays(a, n):
    x = np.arange(40) * a
    for _ in range(n):
        x = x + 0.1 * np.roll(x, 1)
        if x[3] > 12:
            x[:20] = x[20:]
    return (
        np.interp(a, np.arange(7.0) / 2, TABLE) + np.linalg.norm(x) + np.cumsum(x)[int(a)] + x.max()
    )


def sized_by_state(a, n):
    return np.arange(int(a * 3) + n).sum() + 0.0 + np.ones((int(a) + n, 3))[-1, 0]


def test_long_arrays():
    assert assert_same_as_python(long_arrays) == []


def test_an_obstacle_is_named_and_changes_no_answer():
    (obstacle,) = assert_same_as_python(sized_by_state)
    assert "depends on the state" in obstacle


PAIRS = (0.9, 0.1), (0.5, 1.0), (0.1, 2.0)
NARROW = np.arange(1, 42, dtype=np.float32)
FALLING, LOGS = np.array([200, 100, 50, 10], np.uint8), np.array([-np.inf, 0.0, 1.0, 1.0])
KNOTS = np.array([0.5, 1.0, 2.0, 3.5])


def awkward_values(a, n):
    tables = np.interp(a, KNOTS, FALLING) + max(np.interp(a, KNOTS, LOGS), -7.0)
    norms = np.linalg.norm(np.array([a + 1j, 2j])) + np.linalg.norm(np.array([2**33, n])) / 2**33
    others = np.min(KNOTS * a)
    norms += others + math.isnan(np.array([a, math.nan if a > 2 else 1.0, 3.0]).max())
    return tables + norms + math.gcd(int(9 * a), 12) + (np.sin(np.arange(12) * a) > 0).sum()


def parts_of_words(a, n):
    v = NARROW.copy()
    for i in range(n):
        if a > i + 2:
            v[:] = 0
    w = v[n:][:2].copy()
    return w[0] + 100.0 * w[1]


def nested(a, n):
    return PAIRS[int(a) % 3][1] * PAIRS[n % 3][0] + np.arange(6).reshape(2, 3).max()


def test_awkward_values():
    assert assert_same_as_python(awkward_values) == []


@pytest.mark.parametrize("function", [parts_of_words, nested])
def test_awkward_memory(function):
    assert not any("cannot widen" in obstacle for obstacle in assert_same_as_python(function))
