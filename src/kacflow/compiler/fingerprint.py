"""A digest of everything that compiled code depends on, so that the cache is never stale."""

import dis
import enum
import functools
import hashlib
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kacflow.compiler.forms import Form, field_names, parts_of

# Packages that are identified by their version or their files, and not walked.
_SEALED_PARTS = ("compiler", "laws", "engine")
_SEALED = (*(f"kacflow.{part}." for part in _SEALED_PARTS), "numpy.", "numba.")
_PLAIN = frozenset([bool, float, complex, bytes, range, slice, type(...)])
_NUMPY_PLAIN = np.generic, np.dtype


@functools.lru_cache(maxsize=1024)
def is_sealed(module: str | None) -> bool:
    """Whether code in this module can change only with an upgrade."""
    if module is None:
        return False
    return f"{module}.".startswith(_SEALED) or _is_standard(module.partition(".")[0])


def _is_standard(package: str) -> bool:
    if package not in sys.stdlib_module_names:
        return False
    # A user's own file may hide a standard module, as `signal.py` or `code.py` often does.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(sys.base_prefix)


@functools.cache
def _environment() -> bytes:
    """Versions, the processor and kacflow's own compiled sources."""
    import importlib.metadata

    import llvmlite
    import llvmlite.binding as llvm

    versions = sys.version, np.__version__, llvmlite.__version__
    processor = llvm.get_process_triple(), llvm.get_host_cpu_name(), host_features()
    numba = importlib.metadata.version("numba")
    digest = hashlib.sha256(repr((versions, numba, processor, sys.flags.optimize)).encode())
    for part in _SEALED_PARTS:
        folder = Path(__file__).parents[1] / part
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.ll")]):
            digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def host_features() -> str:
    import llvmlite.binding as llvm

    return str(llvm.get_host_cpu_features().flatten())


@functools.lru_cache(maxsize=4096)
def _summarise(code: types.CodeType) -> tuple[str, tuple[str, ...]]:
    """What a code object does, whatever its file and lines, and the names that it looks up."""
    names, constants = list(code.co_names), []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            constant, inner = _summarise(constant)
            names += inner
        elif isinstance(constant, frozenset):
            constant = sorted(map(repr, constant))
        constants.append(constant)
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_posonlyargcount, code.co_flags
    variables = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    text = repr((code.co_code, code.co_exceptiontable, constants, arguments, variables))
    return hashlib.sha256(text.encode()).hexdigest(), tuple(dict.fromkeys(names))


@functools.lru_cache(maxsize=4096)
def _global_names(code: types.CodeType) -> frozenset[str]:
    """Without attributes: `self.sigma` does not depend on a script's own variable `sigma`."""
    inner = (_global_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    own = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    return frozenset(own).union(*inner)


class Fingerprint:
    """Walks bytecode, constants, globals, closures, modules and classes from some roots.

    An attribute is followed only if the code that was walked mentions it, or `names` does.

    Attributes
    ----------
    key : str
        The digest.
    """

    def __init__(self, *roots: Any, names: Iterable[str] = ()) -> None:
        self._tokens: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # holding each value keeps its id unique
        self._classes: dict[type, int] = {}
        self._opaque: set[int] = set()
        self._choices: set[int] = set()  # the code that a `generic` function may return
        self._names = {"__call__", "__post_init__", *names}
        self._namespaces: list[tuple[dict[str, Any], set[str]]] = []
        self._add(roots)
        self._follow_attributes()
        self.key = hashlib.sha256(_environment() + repr(self._tokens).encode()).hexdigest()

    def covers(self, value: Any) -> bool:
        """Whether a change to this value, which the compiler used, would change the key."""
        if isinstance(value, types.FunctionType):
            walked = id(value) in self._seen or id(value.__code__) in self._choices
            return walked or is_sealed(value.__globals__.get("__name__"))
        return id(value) not in self._opaque

    def _follow_attributes(self) -> None:
        # A module or an object can be passed on, so any name in any function may be read from it.
        settled = False
        while not settled:
            settled = True
            for namespace, followed in self._namespaces:  # which may grow meanwhile
                for name in sorted((namespace.keys() & self._names) - followed):
                    settled = False
                    followed.add(name)
                    self._tokens.append((self._seen[id(namespace)][0], name))
                    self._add(namespace[name])

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind is str or kind is int or value is None:
            self._tokens.append((value,))
        elif kind is tuple:
            self._add_items("tuple", value)
        elif kind is Form and value.is_numeric:
            self._tokens.append((value.cls.__name__, value.shape))
        elif kind in _PLAIN or isinstance(value, _NUMPY_PLAIN):
            self._tokens.append((kind.__name__, repr(value)))
        elif id(value) in self._seen:
            self._tokens.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_items(self, label: str, items: Any) -> None:
        self._tokens.append((label, len(items)))
        for item in items:
            self._add(item)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, types.FunctionType):
            self._add_function(value)
        elif isinstance(value, Form):
            # Its class arrives with every field filled in, so new defaults need no new code.
            self._add_class(value.cls)
            self._add(tuple(value[1:]))
        elif isinstance(value, type):
            self._add_class(value)
            self._add(tuple(f.default for f in getattr(value, "__dataclass_fields__", {}).values()))
        elif isinstance(value, types.ModuleType):
            self._tokens.append(value.__name__)
            if value.__name__ == "kacflow":
                self._add_namespace(_without_algorithms(vars(value)))
            elif not is_sealed(value.__name__):
                self._add_namespace(vars(value))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            layout = value.dtype.descr, value.shape, value.strides
            self._tokens.append((layout, hashlib.sha256(np.asarray(value).tobytes()).digest()))
        elif isinstance(value, tuple | list):
            self._add_items("items", [type(value), *value])
        elif isinstance(value, dict):
            self._add_items("dict", [type(value), *value.items()])
        elif isinstance(value, types.SimpleNamespace):
            self._add_items("namespace", [type(value), *vars(value).items()])
        elif field_names(type(value)):
            self._add_items("instance", [type(value), *parts_of(value)])
        elif isinstance(value, enum.Enum):
            self._add_items("member", [type(value), value.name, value.value])
        elif isinstance(value, property):
            self._add(value.fget)
        elif isinstance(value, staticmethod | classmethod):
            self._add_items(type(value).__name__, [value.__func__])
        elif isinstance(getattr(value, "py_func", None), types.FunctionType):
            self._add(value.py_func)  # a helper that the user gave to Numba
        elif callable(value) and _is_exported(value):
            self._tokens.append((getattr(value, "__module__", None), value.__name__))
        else:
            # SciPy's functions are told apart by name: see `substitutes`.
            self._tokens.append(repr(value) if type(value) is np.ufunc else type(value).__name__)
            self._opaque.add(id(value))

    def _add_function(self, function: types.FunctionType) -> None:
        module = function.__globals__.get("__name__")
        summary, names = _summarise(function.__code__)
        self._tokens.append(summary)
        self._names.update(names)
        if is_sealed(module):
            self._tokens.append((module, function.__qualname__))
        else:
            for name in sorted(function.__globals__.keys() & _global_names(function.__code__)):
                self._add_items(name, [function.__globals__[name]])
            self._add((function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))
        if twin := getattr(function, "__compiled__", None):
            self._add(twin)
        if choose := getattr(function, "__choose__", None):
            self._choices.update(map(id, choose.__code__.co_consts))
        self._add_items("closure", [_contents(cell) for cell in function.__closure__ or ()])

    def _add_class(self, cls: type) -> None:
        sealed = is_sealed(cls.__module__)
        self._tokens.append(
            (cls.__module__ if sealed else self._classes.get(cls), cls.__qualname__)
        )
        if cls in self._classes:
            return
        self._classes[cls] = len(self._classes)
        if sealed:
            # Our own code calls the methods that a subclass overrides, and is not walked.
            if cls.__module__.startswith("kacflow."):
                self._names |= _hooks_of(cls)
            return
        fields = field_names(cls)
        items = getattr(cls, "_fields", ()) if issubclass(cls, tuple) else ()
        self._tokens.append((items, fields, getattr(cls, "field_types", None)))
        self._add(getattr(cls, "_field_defaults", None))
        for base in cls.__mro__[1:]:
            self._add_class(base)
        self._add_namespace({k: v for k, v in vars(cls).items() if k not in fields})

    def _add_namespace(self, namespace: dict[str, Any]) -> None:
        self._seen[id(namespace)] = len(self._seen), namespace
        self._namespaces.append((namespace, set()))


def _without_algorithms(namespace: dict[str, Any]) -> dict[str, Any]:
    """`kac.sample` is there only after its first use, and is not what a law's `sample` means."""
    return {
        name: value
        for name, value in namespace.items()
        if not isinstance(value, types.FunctionType) or is_sealed(value.__module__)
    }


@functools.cache
def _hooks_of(cls: type) -> frozenset[str]:
    return frozenset(
        n for n, value in vars(cls).items() if n[0] != "_" and not isinstance(value, dict)
    )


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return ...


def _is_exported(value: Any) -> bool:
    """Whether this is the very object that a sealed module offers under its name."""
    module = getattr(value, "__module__", None) or "numpy"  # older ufuncs name no module
    name = getattr(value, "__name__", "")
    return is_sealed(module) and getattr(sys.modules.get(module), name, None) is value
