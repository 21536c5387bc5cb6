"""The cache never runs stale code, and its faults cost only time."""

import os
import subprocess
import sys
import textwrap
import types

import numpy as np
import pytest

import kacflow as kac
from kacflow.compiler import cache, native
from kacflow.compiler.fingerprint import Fingerprint

PREAMBLE = """
import dataclasses, enum, math, types, typing
import numba, numba.extending
import numpy as np
from scipy import special
import kacflow as kac
"""
# A module in which `f(x)` gives 1, and a statement after which it gives 2.
EDITS = {
    "global": ("K = 1\nf = lambda x: K", "K = 2"),
    "redefined helper": ("g = lambda: 1\nf = lambda x: g()", "g = lambda: 2"),
    "global of an inner function": (
        "K = 1\napply = lambda g: g()\nf = lambda x: apply(lambda: K + x[0])",
        "K = 2",
    ),
    "compiled twin": (
        "g = lambda: 0\ng.__compiled__ = lambda: 1\nf = lambda x: g()",
        "g.__compiled__ = lambda: 2",
    ),
    "module attribute": ("m = types.ModuleType('m')\nm.K = 1\nf = lambda x: m.K", "m.K = 2"),
    "closure": ("f = (lambda k: lambda x: k)(1)", "f.__closure__[0].cell_contents = 2"),
    "default": ("g = lambda k=1: k\nf = lambda x: g()", "g.__defaults__ = (2,)"),
    "keyword default": ("g = lambda *, k=1: k\nf = lambda x: g()", "g.__kwdefaults__['k'] = 2"),
    "array in place": ("A = np.ones(3)\nf = lambda x: A[1]", "A[1] = 2"),
    "view in place": ("A = np.ones((3, 3))[:, 1]\nf = lambda x: A[1]", "A.base[1, 1] = 2"),
    "large array": ("A = np.ones(200_000)\nf = lambda x: A[-1]", "A = 2 * A"),
    "nested list": ("L = [[1]]\nf = lambda x: L[0][0]", "L[0][0] = 2"),
    "dict": ("D = {'k': 1}\nf = lambda x: D['k']", "D['k'] = 2"),
    "namespace": ("N = types.SimpleNamespace(k=1)\nf = lambda x: N.k", "N.k = 2"),
    "dataclass": ("C = dataclasses.make_dataclass('C', 'k')(1)\nf = lambda x: C.k", "C.k = 2"),
    "class attribute": (
        "class L(kac.Law):\n  k = 1\nf = lambda x: L().k",
        "L.k = 2",
    ),
    "annotated class attribute": (
        "class L(kac.Law):\n  k: typing.ClassVar[int] = 1\nf = lambda x: L().k",
        "L.k = 2",
    ),
    "method of a law": (
        "class L(kac.Law):\n  score = lambda self, y: 1.0\nf = lambda x: L().log_density(x[0])",
        "L.score = lambda self, y: 2.0",
    ),
    "method of a base class": (
        "class A(kac.Law):\n  g = lambda self: 1\n"
        "class B(A):\n  def g(self): return super().g()\nf = lambda x: B().g()",
        "A.g = lambda self: 2",
    ),
    "named tuple's method": (
        "K = 1\nclass P(typing.NamedTuple):\n  a: int\n  def g(self): return K\n"
        "f = lambda x: P(0).g()",
        "K = 2",
    ),
    "enum": ("E = enum.IntEnum('E', 'A B')\nf = lambda x: E.A + 0", "E = enum.IntEnum('E', 'B A')"),
    "scipy function": (
        "g = special.erfc\nf = lambda x: 2 - g(x[0])",
        "g = special.erf",
    ),
    "njit helper": ("K = 1\ng = numba.njit(lambda: K)\nf = lambda x: g()", "K = 2"),
    "register_jitable helper": (
        "K = 1\ng = numba.extending.register_jitable(lambda z: K)\nf = lambda x: g(x[0])",
        "K = 2",
    ),
    "overloaded helper": (
        "K = 1\ndef g(z): pass\nnumba.extending.overload(g)(lambda z: lambda z: K)\n"
        "f = lambda x: g(x[0])",
        "K = 2",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_takes_effect(compiled, edit):
    source, change = EDITS[edit]
    notebook = types.ModuleType("notebook")
    exec(PREAMBLE + source, vars(notebook))
    assert compiled(notebook.f)(0) == 1
    exec(change, vars(notebook))
    assert compiled(notebook.f)(0) == 2


def test_an_edit_reaches_a_model_that_has_already_run():
    scope = {"__name__": "notebook", "start": lambda: 1.0}
    methods = {
        "initial": eval("lambda self: start()", scope),
        "transition": lambda self, x: x,
        "observation": lambda self, x: x,
    }
    model = type("Still", (kac.Model,), methods)()
    assert kac.simulate(model, 1).states[0] == 1
    scope["start"] = lambda: 2.0
    assert kac.simulate(model, 1).states[0] == 2


def test_a_global_named_like_an_attribute_does_not_recompile(compiled, builds):
    scope = {"__name__": "notebook", "size": 1}
    exec("f = lambda x: x.size", scope)
    compiled(scope["f"])
    builds.clear()
    scope["size"] = 2
    assert compiled(scope["f"])(0, 0, 0) == 3
    assert not builds


def test_classes_with_one_name_keep_their_own_code(compiled):
    calls = []
    for k in 1, 2:
        scope = {"__name__": "notebook"}
        exec(f"{PREAMBLE}class L(kac.Law):\n  g = lambda self: {k}\nf = lambda x: L().g()", scope)
        calls.append(compiled(scope["f"]))
    assert [call(0) for call in calls] == [1, 2]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, in a process that has loaded nothing."""
    monkeypatch.setenv("KACFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(native, "_loaded", {})
    return tmp_path / "cache"


def doubled(x):
    return 2 * x[0]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-200] + b"\xcc" * 200],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_entry_is_rebuilt_once(compiled, folder, builds, damage):
    kept = [compiled(doubled)]
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        native._loaded.clear()
        kept.append(compiled(doubled))
        assert kept[-1](4) == 8
    assert len(builds) == 2


def test_an_entry_under_another_name_is_a_miss(folder):
    cache.store("one", cache.Entry({}, b"code"))
    assert cache.fetch("one") == ({}, b"code")
    (folder / "one.kernel").rename(folder / "two.kernel")
    assert cache.fetch("two") is None


def test_a_cache_that_cannot_be_made_is_done_without(compiled, folder):
    folder.write_text("a file in the way")
    assert compiled(doubled)(4) == 8


def test_a_read_only_cache_is_still_read(compiled, folder, builds, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    compiled(doubled)
    native._loaded.clear()
    # File modes would not stop the superuser.
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(type(folder), "write_bytes", refuse)
    assert compiled(doubled)(4) == 8
    assert len(builds) == 1
    assert compiled(lambda x: 3 * x[0])(4) == 12


SCRIPT = """
import sys
import numpy as np
from kacflow.compiler.memory import Floats, address_of
from kacflow.compiler.native import compile_functions
import helpers

def entry(values: Floats) -> int:
    values[0] = helpers.f(values[0])
    return 0

{before}
values = np.array([3.0])
assert compile_functions(entry, notice="compiling")["entry"](address_of(values)) == 0
{after}
print(values[0], "numba" in sys.modules)
"""
OWN_NUMBA = """
import numba
def own(x):
    items = [x[0]]
    items.append(np.ones(2) @ x)
    if x[0] < 0:
        raise ValueError("own message")
    return np.array(items)
own = numba.njit(own)
assert own(np.ones(2)).tolist() == [1, 2]
try:
    own(-np.ones(2))
except ValueError as error:
    assert str(error) == "own message"
"""


def start(folder, helpers=None, before="", after=""):
    if helpers:
        (folder.parent / "helpers.py").write_text(textwrap.dedent(helpers))
    script = SCRIPT.format(before=before, after=after)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-B", "-c", script], cwd=folder.parent, **pipes)


def finish(process):
    """The result, whether the compiler ran, and whether Numba was imported."""
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    value, imported = output.split()
    return float(value), "compiling" in errors, imported == "True"


def test_processes_share_the_cache_and_see_an_edit_in_another_file(folder):
    twins = (
        start(folder, "import numpy as np\ndef f(z): return np.ones(int(2 * z)).sum()"),
        start(folder),
    )
    assert [finish(twin)[0] for twin in twins] == [6, 6]
    assert len(list(folder.iterdir())) == 1
    assert finish(start(folder)) == (6, False, False)
    edited = start(folder, "K = 5\ndef f(z): return K * z", before=OWN_NUMBA)
    assert finish(edited) == (15, True, True)


def test_code_that_needs_numbas_runtime_loads_in_a_fresh_process(folder):
    helpers = """
    import math
    import numpy as np
    def f(z):
        items = [z]
        for i in range(int(z)):
            items.append(math.lgamma(z + i))
        return sum(items) + np.linalg.det(z * np.eye(2))
    """
    exact = pytest.approx(3 + np.log(2 * 6 * 24) + 9)
    assert finish(start(folder, helpers, after=OWN_NUMBA))[:2] == (exact, True)
    assert finish(start(folder))[:2] == (exact, False)


def test_a_key_does_not_depend_on_which_of_our_functions_have_been_used(monkeypatch):
    def draw(rng):
        return kac.Normal(0, 1).sample(rng)

    assert kac.Normal
    assert kac.sample
    used = Fingerprint(draw).key
    monkeypatch.delitem(vars(kac), "sample")
    assert Fingerprint(draw).key == used
