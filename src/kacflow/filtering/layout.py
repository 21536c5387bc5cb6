"""Which of the engine's columns holds what, for one model and one task."""

from typing import NamedTuple

from kacflow.compiler.forms import Form
from kacflow.filtering.shapes import Shapes


class Task(NamedTuple):
    """What the kernel does beyond the bootstrap filter."""

    weighs: bool = True
    guided: bool = False  # use the model's proposals
    looks_ahead: bool = False  # use its `log_lookahead`
    jitters: bool = False
    sums: bool = False  # smooth the sums of its `additive`
    simulates: bool = False  # draw an observation from each particle
    alone: bool = False  # there is one particle
    ranks: bool = False  # and compare it with the real one
    pins: bool = False  # hold one particle on a given path
    forgives: bool = False  # a particle that fails gets zero weight

    @property
    def steps_per_row(self) -> int:
        """Guided and auxiliary particles never have the predicted law, so a step before each
        row's own moves a copy of them by the transition, and weighs them by the lookahead."""
        return 2 if self.guided or self.looks_ahead else 1


class Layout(NamedTuple):
    state: range
    lookahead: range  # inherited, to be divided out after selection
    sums: range  # inherited: the smoothed sums, given the particle's state
    parents: range  # its own parent, and another's with its sums and its odds: see `sums`
    moments: range  # for jitter: deviations from the last mean, then their products
    circle: range  # the sine and cosine of each angle
    derived: range
    simulated: range
    simulated_circle: range
    ranks: range  # whether each simulated number is below the observed one, then equal to it
    copy: int  # where the predicted copy of all these starts; 0 when there is none
    n_columns: int

    @property
    def n_fields(self) -> int:
        return self.sums.stop


def jittered_columns(shapes: Shapes, counters: tuple[int, ...]) -> tuple[int, ...]:
    """Integers, angles and counters are left alone."""
    kinds = [leaf.cls for leaf in shapes.state.leaves() for _ in range(leaf.size)]
    fixed = {*shapes.angles, *counters}
    return tuple(i for i, kind in enumerate(kinds) if kind is float and i not in fixed)


def lay_out(shapes: Shapes, task: Task, n_jittered: int) -> Layout:
    def size(form: Form | None) -> int:
        return form.size if form else 0

    n_simulated = size(shapes.observation) * task.simulates
    n_sums = size(shapes.additive) * task.sums
    sizes = (
        shapes.state.size,
        int(task.looks_ahead),
        n_sums,
        n_sums and 2 * shapes.state.size + n_sums + 1,
        n_jittered * (n_jittered + 3) // 2,
        2 * len(shapes.angles),
        size(shapes.derived),
        n_simulated,
        2 * len(shapes.observed_angles) * task.simulates,
        2 * n_simulated * task.ranks,
    )
    groups, end = [], 0
    for n in sizes:
        groups.append(range(end, end + n))
        end += n
    return Layout(*groups, end * (task.steps_per_row - 1), end * task.steps_per_row)  # type: ignore[arg-type, call-arg]
