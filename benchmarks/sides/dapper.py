"""DAPPER's filters in its own Lorenz-96 set-up. Its LETKF analyses the variables two at a time."""

from functools import partial
from types import SimpleNamespace

import dapper
import numpy as np
from dapper.da_methods import LETKF, EnKF
from dapper.mods import Chronology
from dapper.mods.Lorenz96.sakov2008 import HMM
from dapper.tools import progressbar

from problems import Lorenz96

# DAPPER's Gaspari-Cohn half-width, in units of its `loc_rad`.
HALF_WIDTH_PER_RADIUS = 1.82

progressbar.disable_progbar = True
progressbar.disable_user_interaction = True


class AnalysisMeans:
    """Stands in for DAPPER's diagnostics, which are costly and are no part of the filter."""

    def __init__(self):
        self.means, self.trHK = [], SimpleNamespace(a={})

    def assess(self, step, cycle=None, stage=None, *, E):
        if cycle is not None and stage is None:
            self.means.append(E.mean(axis=0))

    def new_series(self, *_):
        pass

    write = new_series


def assimilate(make, ys, truth):
    HMM.tseq = Chronology(Lorenz96.dt, dko=1, Ko=len(ys) - 1, BurnIn=0)

    def run(seed):
        dapper.set_seed(seed)
        method = make()
        method.stats = AnalysisMeans()
        # The public `assimilate` is this call, after putting the diagnostics back.
        method._assimilate(HMM, None, ys)
        return Lorenz96.analysis_rmse(np.array(method.stats.means), truth)

    return run


def letkf(**data):
    radius = Lorenz96.half_width / HALF_WIDTH_PER_RADIUS
    options = {"N": Lorenz96.n_members, "infl": Lorenz96.inflation, "rot": True}
    return assimilate(partial(LETKF, loc_rad=radius, **options), **data)


def etkf(n_members, **data):
    forms = "Sqrt", "Sqrt svd", "Sqrt sS"
    return [
        assimilate(partial(EnKF, f, n_members, infl=Lorenz96.inflation, rot=True), **data)
        for f in forms
    ]


def perturbed(n_members, **data):
    return assimilate(
        partial(EnKF, "PertObs", n_members, infl=Lorenz96.perturbed_inflation), **data
    )
