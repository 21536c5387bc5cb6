"""rebop's Rust simulator, called below the layer that builds an xarray."""

import numpy as np
from rebop import Gillespie


def gillespie(n_paths, n_rows):
    network = Gillespie()
    network.add_reaction(5.0, [], ["rna"])
    network.add_reaction(1.0, ["rna"], [])
    network.add_reaction(2.0, ["rna"], ["rna", "protein"])
    network.add_reaction(0.2, ["protein"], [])
    network.gillespie.set_init({"rna": 5, "protein": 50})

    def run(seed):
        steps, seeds = n_rows - 1, range(seed * n_paths, (seed + 1) * n_paths)
        found = [network.gillespie.run(steps, steps, {}, own)[1] for own in seeds]
        return np.mean([np.mean(counts["protein"]) for counts in found])

    return run
