"""hmmlearn's C++ recursions, on given emission probabilities and with scaling for speed."""

import numpy as np
from hmmlearn.base import BaseHMM


class Given(BaseHMM):
    def _compute_likelihood(self, potentials):
        return potentials


def hmm(transition, potentials):
    model = Given(len(transition), implementation="scaling")
    model.startprob_, model.transmat_ = np.full(len(transition), 1 / len(transition)), transition

    def run(seed):
        log_likelihood, smoothed = model.score_samples(potentials)
        return log_likelihood + smoothed[:, 0].sum()

    return run
