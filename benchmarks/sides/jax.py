"""A bootstrap filter written directly as one JAX scan, with no library's generality to pay for.

Like kacflow's default call, it returns the filtered mean, sd and ESS of every step.
"""

from functools import partial

import jax
import jax.numpy as jnp

from problems import Growth, Tracking, Volatility
from sides.jax_support import compiled, noise


def systematic(key, weights):
    n = len(weights)
    # Counting where each particle's copies end is O(N), and faster than a binary search.
    ends = (n * jnp.cumsum(weights[:-1]) + jax.random.uniform(key)).astype(jnp.int32)
    return jnp.cumsum(jnp.zeros(n, jnp.int32).at[ends].add(1, mode="drop"))


def _mean_square(weights, field):
    return (weights * field) @ field if field.ndim == 1 else weights @ field**2


def particle_filter(model, n_particles, ess_threshold, key, ys, noise=noise, levels=()):
    def weigh(x, log_weights, y):
        log_weights += model.log_observation(x, y)
        top = log_weights.max()
        weights = jnp.exp(log_weights - top)
        total = weights.sum()
        weights /= total
        log_total = top + jnp.log(total)
        mean = jnp.stack([weights @ field for field in x])
        square = jnp.stack([_mean_square(weights, field) for field in x])
        ess = 1 / (weights @ weights)
        summary = log_total, mean, jnp.sqrt(square - mean**2), ess
        if levels:
            values, shares = jax.lax.sort_key_val(x[0], weights)
            summary += (values[jnp.searchsorted(jnp.cumsum(shares), jnp.array(levels))],)
        return (x, log_weights - log_total, weights, ess), summary

    uniform = jnp.full(n_particles, -jnp.log(n_particles))

    def step(carry, inputs):
        x, log_weights, weights, ess = carry
        (select_key, move_key), t, y = inputs

        def resample():
            ancestors = systematic(select_key, weights)
            return tuple(field[ancestors] for field in x), uniform

        if ess_threshold >= 1:
            parents, log_weights = resample()
        else:
            keep = x, log_weights
            parents, log_weights = jax.lax.cond(
                ess < ess_threshold * n_particles, resample, lambda: keep
            )
        return weigh(model.move(parents, noise(model, move_key, n_particles), t), log_weights, y)

    keys = jax.random.split(key, (len(ys), 2))
    carry, first = weigh(model.initial(noise(model, keys[0, 0], n_particles)), uniform, ys[0])
    _, rest = jax.lax.scan(step, carry, (keys[1:], jnp.arange(len(ys) - 1), ys[1:]))
    shares, *summaries = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, rest)
    return shares.sum(), *summaries


def bootstrap(model, ys, n_particles, ess_threshold, **options):
    def drawing_from(generator):
        whole = partial(particle_filter, model, n_particles, ess_threshold, **options)
        run = compiled(whole, ys, generator)
        # Picking the result outside the compiled program keeps XLA from dropping the moments.
        return lambda seed: run(seed)[0]

    return [drawing_from("threefry2x32"), drawing_from("philox4x32")]


volatility = partial(bootstrap, Volatility(jnp))
growth = partial(bootstrap, Growth(jnp))
tracking = partial(bootstrap, Tracking(jnp))


def simulate(n_paths, n_rows):
    model = Volatility(jnp)

    @jax.jit
    def draw(seed):
        z, errors = jax.random.normal(jax.random.key(seed), (2, n_rows, 1, n_paths))
        states = jax.lax.scan(
            lambda x, own: (model.move(x, own, 0), x[0]), model.initial(z[-1]), z
        )[1]
        return states, jnp.exp(states / 2) * errors[:, 0]

    return lambda seed: jax.device_get(draw(seed))[0].mean()
