import style_models
from sides.kacflow import bootstrap


def styles(ys, style, n_particles, levels):
    return bootstrap(getattr(style_models, style)(), ys, n_particles=n_particles, quantiles=levels)
