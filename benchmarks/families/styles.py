"""The particle filter on models in other styles, and with quantiles."""

from functools import partial

from cases import Case, Row

PEERS = "particles_styles", "jax_styles"
STYLES = {
    "Branches": "branches on a named tuple",
    "Substeps": "a loop of 20 steps, a parameter",
    "Events": "a `while` loop over events",
    "Ring": "an array of 20",
    "Student": "Student t moves and noise",
    "Counts": "gamma moves, negative binomial counts",
}
SIZES = (500, 200), (30_000, 50)


def observed(style, n_steps):
    import kacflow as kac
    import style_models

    return {"ys": kac.simulate(getattr(style_models, style)(), n_steps, seed=1).observations}


def row(style, label, n_particles, n_steps, levels=()):
    return Row(
        f"{label}; N = {n_particles:,}",
        partial(observed, style, n_steps),
        n_particles * n_steps,
        {"style": style, "n_particles": n_particles, "levels": levels},
        {PEERS: 2},
    )


CASES = {
    "styles": Case(
        "Models in other styles, resampling at ESS < N/2",
        PEERS,
        [
            *(row(style, label, *size) for style, label in STYLES.items() for size in SIZES),
            *(row("Student", "Student t, 3 quantiles", *size, (0.05, 0.5, 0.95)) for size in SIZES),
        ],
        ours=("kacflow_styles",),
    )
}
