"""simdkalman, which smooths all series at once in NumPy."""

from simdkalman import KalmanFilter


def panel(ys, transition, state_cov, design, noise_cov, initial_mean, initial_cov):
    system = KalmanFilter(transition, state_cov, design, noise_cov)

    def run(seed):
        found = system.smooth(ys, initial_mean, initial_cov, observations=False).states
        return found.mean[..., 0].sum() + found.cov[..., 0, 0].sum()

    return run
