"""The ancestral lines of a flow's last particles."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kacflow.arguments import check_count, check_memory
from kacflow.compiler.forms import Form
from kacflow.errors import InputError
from kacflow.filtering.shapes import as_states
from kacflow.filtering.smoothing.genealogy import Tree
from kacflow.laws.streams import Seed, seed_sequence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Genealogy:
    """The lines of the last particles. With their weights, they estimate the law of whole paths.

    Lines merge as one goes back, so early steps rest on few ancestors: see `n_ancestors`.
    """

    tree: Tree
    weights: np.ndarray
    form: Form

    def paths(self) -> np.ndarray:
        """Every particle's line, by particle, step and field. They go with `weights`."""
        self._check_room(len(self.weights))
        return self._lines(np.arange(len(self.weights)))

    def sample(self, n_paths: int, seed: Seed = None) -> np.ndarray:
        """Lines drawn by their weights, so that they count equally."""
        rng = np.random.default_rng(seed_sequence(seed))
        self._check_room(n_paths := check_count("n_paths", n_paths))
        return self._lines(rng.choice(len(self.weights), n_paths, p=self.weights))

    def _check_room(self, n_paths: int) -> None:
        check_memory(24 * n_paths * len(self.tree.levels) * self.form.size, f"{n_paths:,} paths")

    def _lines(self, leaves: np.ndarray) -> np.ndarray:
        return as_states(self.tree.paths(leaves).transpose(2, 0, 1), self.form)

    def shares(self) -> list[np.ndarray]:
        """For each step, the weight of each ancestor's descendants."""
        shares = [self.weights]
        for level in self.tree.levels[:0:-1]:
            parents = level.parents
            shares.append(shares[-1] if parents is None else np.bincount(parents, shares[-1]))
        return shares[::-1]

    @property
    def n_ancestors(self) -> np.ndarray:
        """At each step, how many particles have a living descendant."""
        return np.array([np.count_nonzero(share) for share in self.shares()])

    def plot(self, name: str | None = None) -> "Figure":
        """The family tree of the living particles; with a field's name, their lines through it."""
        from kacflow.plots.genealogy import plot_tree

        names = self.form.labels("x")
        if name is not None and name not in names:
            raise InputError(f"The state has no field {name!r}. It has: {', '.join(names)}.")
        levels, shares = self.tree.levels, self.shares()
        if name is None:  # children keep their parents' order, so these heights never cross
            heights = [share.cumsum() - share / 2 for share in shares]
        else:
            heights = [level.values[names.index(name)] for level in levels]
        return plot_tree(heights, [level.parents for level in levels], shares, name)

    def __repr__(self) -> str:
        counts = self.n_ancestors
        return (
            f"Genealogy of {counts[-1]:,} living particles over {len(counts) - 1:,} steps, "
            f"from {counts[0]:,} at step 0"
        )
