"""Ancestral lines, kept as a tree from which dead branches are cut (Jacob, Murray and Rubenthaler).

Lines merge as one goes back, so the tree has about T + N log N nodes in place of N T.
"""

from typing import NamedTuple

import numpy as np

from kacflow.engine.driver import Engine
from kacflow.filtering.smoothing.history import Forward, Stretch
from kacflow.filtering.smoothing.summaries import Summary

_STRETCH_NUMBERS = 2**20  # particles x rows x columns between two prunings
_NODES_AT_ONCE = 2**13  # that are summarised


class Level(NamedTuple):
    """One row's surviving particles."""

    values: np.ndarray  # by column and node
    positions: np.ndarray  # among the row's N particles
    parents: np.ndarray | None  # nodes of the row before, in order; None if each has its own number


class Tree:
    def __init__(self) -> None:
        self.levels: list[Level] = []

    @property
    def n_nodes(self) -> int:
        return sum(len(level.positions) for level in self.levels)

    def extend(self, stretch: Stretch) -> None:
        n_old, everyone = len(self.levels), np.arange(stretch.values.shape[2], dtype=np.int32)
        for values, parents, selected in zip(
            stretch.values, stretch.parents, stretch.selected, strict=True
        ):
            self.levels.append(Level(values, everyone, parents if selected else None))
        alive = everyone
        for row in range(len(self.levels) - 1, -1, -1):
            values, positions, parents = self.levels[row]
            if row < n_old and len(alive) == len(positions):
                break  # nothing further back has died either
            values, positions = values.take(alive, axis=1), positions[alive]
            if parents is not None:
                parents = parents[alive]
                is_new = np.concatenate([[True], parents[1:] != parents[:-1]])
                alive, parents = parents[is_new], np.cumsum(is_new, dtype=np.int32) - 1
            self.levels[row] = Level(values, positions, parents)

    def paths(self, leaves: np.ndarray) -> np.ndarray:
        """The lines of these last particles, by row, column and path."""
        rows = []
        for level in reversed(self.levels):
            rows.append(level.values[:, leaves])
            leaves = leaves if level.parents is None else level.parents[leaves]
        return np.array(rows[::-1])


def stretch_length(engine: Engine) -> int:
    """The rows between two prunings."""
    return max(_STRETCH_NUMBERS // (engine.n_particles * engine.population.n_columns), 8)


def smooth_by_genealogy(forward: Forward, summary: Summary) -> tuple[Tree, np.ndarray]:
    """Returns the tree and the weights of its leaves."""
    tree = Tree()
    for stretch in forward.stretches(stretch_length(forward.engine)):
        tree.extend(stretch)
    weights = final = stretch.weights(-1)
    end = forward.n_rows
    while end:
        # Earlier rows have no more nodes than later ones, and are padded with zero weights.
        n_columns, size = tree.levels[end - 1].values.shape
        first = max(end - max(_NODES_AT_ONCE // size, 1), 0)
        table, (shares, places) = (
            np.zeros((end - first, n_columns, size)),
            np.zeros((2, end - first, size)),
        )
        for row in range(end - first - 1, -1, -1):
            values, positions, parents = tree.levels[first + row]
            count = len(positions)
            table[row, :, :count], shares[row, :count], places[row, :count] = (
                values,
                weights,
                positions,
            )
            weights = weights if parents is None else np.bincount(parents, weights)
        nodes = np.tile(np.arange(size, dtype=np.int32), (end - first, 1))
        summary.add(first, table, nodes, shares, places.astype(np.int32))
        end = first
    return tree, final
