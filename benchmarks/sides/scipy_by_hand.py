"""The few lines of NumPy that anyone would write. They check no input."""

import numpy as np


def ar1(x):
    def run(seed):
        before, after = x[:-1], x[1:]
        a = before @ after / (before @ before)
        errors = after - a * before
        return a + np.sqrt(errors @ errors / len(errors))

    return run


def matrix(energy, proposal):
    def run(seed):
        flow = np.exp(-energy)[:, None] * proposal
        moves = proposal * np.minimum(flow.T / flow, 1)
        moves[np.diag_indices_from(moves)] += 1 - moves.sum(axis=1)
        return moves.trace()

    return run
