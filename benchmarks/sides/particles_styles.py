"""particles on models in other styles. It keeps no moments; quantiles take one sort a step."""

import numpy as np
import particles
from particles.collectors import Moments

from problems import ESS_THRESHOLD
from sides.particles import Flow, pack
from style_problems import Draws, for_peer


class StyleFlow(Flow):
    def M0(self, N):
        first = self.model.initial(Draws(self.rng, N))
        self.fields = (lambda x: (x,)) if len(first) == 1 else np.transpose
        return pack(first)

    def M(self, t, xp):
        return pack(self.model.move(self.fields(xp), Draws(self.rng, len(xp)), t))

    def logG(self, t, xp, x):
        return self.model.log_observation(self.fields(x), self.ys[t])


def styles(ys, style, n_particles, levels):
    def quantiles(weights, x):
        order = x.argsort()
        return x[order[np.searchsorted(weights[order].cumsum(), levels)]]

    def run(seed):
        smc = particles.SMC(
            StyleFlow(*for_peer(style, ys), seed),
            N=n_particles,
            resampling="systematic",
            ESSrmin=ESS_THRESHOLD,
            collect=[Moments(mom_func=quantiles)] if levels else "off",
        )
        smc.run()
        return smc.logLt

    return run
