"""What a person reads: plain sentences, in any locale, and no traceback for their own mistakes."""

import contextlib
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

from kacflow.errors import KacflowError

# In a name from a file, these could move the cursor or recolour the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The library's messages name its arguments, which here are options.
_WORDING = {
    r"^n_(particles|members)\b": "-n",
    r"^covariate_times\b": "The times of --covariate-file",
    r"^n_islands\b": "--islands",
    r"^n_runs\b": "--runs",
    r"\bn_(starts|draws|chains)\b": r"--\1",
    r"^n_threads\b": "--threads",
    r"^(n_steps|h)\b": "--steps",
    r"^n_paths\b": "--paths",
    r"^(seconds|profile)\b": r"--\1",
    r"^priors need\b": "--prior needs",
    r"Give `priors`": "Give --prior",
    r"give a `start`": "give a --start",
    r"([Uu]se) the method (\w+)": r"\1 --method \2",
    r"Fix some of these": "Give some of these with --set, or filter with --no-fit",
    r"^ess_threshold\b": "--ess-threshold",
    r"^quantiles must\b": "--quantile must",
    r'variant="(\w+)"': r"--variant \1",
    r'backend="python"': "--backend python",
    r'device="cuda"': "--device cuda",
    r'device="cpu"': "--device cpu",
    r"give those as the times": "name them with --time",
    r"\(initial_sd, in the built-in models\)": "(--set initial_sd=..., in the built-in models)",
    r"Use the particle filter": "Use --method particle",
    r"needs `covariates` for the new rows": "needs --covariate-file to reach the last new row",
    r" \(in Python, [^)]*\)": "",
    r"(?<=asks for covariates `u`, but none were given)\.": ". Name them with --covariate.",
    r"(?<=so the first needs )t0": "--t0",
    r"Use more particles, or leave their number out": "Raise -n, or leave it out",
    r"raise the budget; or give the number of particles": "raise --budget; or give -n",
    r"set dt to (.*); or leave the times out": r"set --dt to \1; or leave --time out",
}


def say(text: str, file: TextIO | None = None) -> None:
    """Print and flush, by default to standard output."""
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    text = _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)
    if not "±".encode(encoding, "ignore"):
        text = text.replace("±", "+/-")
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


def complain(kind: str, message: object) -> None:
    say(f"{kind}: {reworded(message)}", sys.stderr)


def reworded(message: object) -> str:
    text = str(message)
    for pattern, replacement in _WORDING.items():
        text = re.sub(pattern, replacement, text)
    return text


def _show_warning(message: Any, *where: Any, **more: Any) -> None:
    complain("Warning", message)


def _fail(message: object) -> NoReturn:
    try:
        complain("Error", message)
    except OSError:  # a full disk; the status must still tell, and the exit must not try again
        sys.stderr = None
    sys.exit(2)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Only a fault in kacflow itself keeps its traceback. Typer sees to Ctrl-C and closed pipes."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            yield
        except KacflowError as error:
            _fail(error)
        except MemoryError:
            _fail("There is not enough free memory for this run.")
        except Exception as error:
            from kacflow.compiler.blame import describe_exception, is_users_file

            files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
            if any(is_users_file(file) and os.path.isfile(file) for file in files):
                _fail(f"The model failed: {describe_exception(error)}")
            if not (isinstance(error, OSError) and error.strerror):
                raise
            # What could not be written is still buffered, and would fail again at exit.
            sys.stdout = None
            _fail(f"{error.filename or 'Cannot write the output'}: {error.strerror}.")
