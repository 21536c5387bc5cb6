"""The JAX scan on models in other styles, each written over the whole population."""

from functools import partial

import jax
import jax.numpy as jnp

from problems import ESS_THRESHOLD
from sides.jax import bootstrap
from style_problems import for_peer


class Draws:
    def __init__(self, model, key, n):
        self.key, self.n = key, n

    def _next(self):
        self.key, key = jax.random.split(self.key)
        return key

    def normal(self, *shape):
        return jax.random.normal(self._next(), (self.n, *shape))

    def uniform(self):
        return jax.random.uniform(self._next(), (self.n,))

    def gamma(self, shape):
        # Marsaglia and Tsang's method on whole arrays, which is far quicker than `random.gamma`.
        d = shape - 1 / 3

        def step(found, draw):
            z = draw.normal()
            cube = jnp.maximum(1 + z / (9 * d) ** 0.5, 0.0) ** 3
            accepted = jnp.log(draw.uniform()) < z * z / 2 + d * (1 - cube + jnp.log(cube))
            return jnp.where((found < 0) & accepted, d * cube, found)

        return self.until(lambda found: found.min() >= 0, step, jnp.full(self.n, -1.0))

    def student(self, df):
        # Bailey's method, for the same reason.
        radius = jnp.sqrt(df * jnp.expm1(jnp.log1p(-self.uniform()) * (-2 / df)))
        return radius * jnp.cos(jnp.pi * self.uniform())

    def repeat(self, count, step, x):
        keys = jax.random.split(self._next(), count)
        return jax.lax.scan(lambda x, key: (step(x, Draws(None, key, self.n)), None), x, keys)[0]

    def until(self, is_done, step, x):
        def advance(carry):
            draw = Draws(None, carry[1], self.n)
            return step(carry[0], draw), draw.key

        return jax.lax.while_loop(lambda carry: ~is_done(carry[0]), advance, (x, self._next()))[0]


def styles(ys, style, n_particles, levels):
    run = partial(bootstrap, noise=Draws, levels=levels)
    return run(*for_peer(style, ys, jnp), n_particles, ESS_THRESHOLD)
