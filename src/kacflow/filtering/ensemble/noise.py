"""The mean and the noise of an observation, read off the law that the model returns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kacflow.compiler.factoring import factor_in_python
from kacflow.compiler.forms import Form
from kacflow.compiler.structure import describe, fold_parts, generic, map_parts
from kacflow.errors import ModelError
from kacflow.filtering.ensemble.geometry import Geometry
from kacflow.filtering.model import Model
from kacflow.filtering.shapes import Shapes
from kacflow.laws.continuous import Normal, WrappedNormal
from kacflow.laws.law import Law, component_of, to_vector, width
from kacflow.laws.multivariate import MultivariateNormal

# The least noise variance, as a share of the members' own: an exact observation gets this much.
LEAST_NOISE = 1e-12


def block_sizes(shapes: Shapes, model: Model) -> list[int]:
    """The sizes of the blocks on the diagonal of the noise's covariance matrix."""
    assert shapes.observation_law is not None
    return list(_sizes(shapes.observation_law, type(model).__name__))


def _sizes(law: Form, owner: str) -> Iterator[int]:
    if law.is_tuple:
        for part in law.parts:
            yield from _sizes(part, owner)
    elif issubclass(law.cls, MultivariateNormal):
        yield law.parts[0].size
    elif issubclass(law.cls, Normal | WrappedNormal):
        yield from [1] * max(part.size for part in law.parts)
    else:
        found = f"a {law.cls.__name__} law" if issubclass(law.cls, Law) else describe(law)
        raise ModelError(
            f"The ensemble filter needs normal observations, but {owner}.observation returns "
            f"{found}. Return kac.Normal, kac.MultivariateNormal, kac.WrappedNormal or a tuple of "
            "them, with the mean and spread that you intend; or use the particle filter."
        )


def _note_independent(law: Any, so_far: Any, means: Any, noise: Any) -> Any:
    n = width(law)
    for i in range(n):
        one = map_parts(component_of, law, i)
        one.check()
        means[so_far[0] + i] = one.mean
        noise[so_far[1] + i] += one.sd * one.sd
    return so_far[0] + n, so_far[1] + n


def _note_joint(law: Any, so_far: Any, means: Any, noise: Any) -> Any:
    law.check()
    mean, covariance = to_vector(law.mean), to_vector(law.covariance)
    n = len(mean)
    for i in range(n):
        means[so_far[0] + i] = mean[i]
        for j in range(n):
            noise[so_far[1] + i * n + j] += covariance[i, j]
    return so_far[0] + n, so_far[1] + n * n


def _note_parts(law: Any, so_far: Any, means: Any, noise: Any) -> Any:
    return fold_parts(note_law, law, so_far, means, noise)


@generic
def note_law(law: Form, so_far: Form, means: Form, noise: Form) -> Callable[..., Any]:
    """Write a law's means, add its blocks to `noise`, and carry a position in each past it."""
    if law.is_tuple:
        return _note_parts
    return _note_joint if issubclass(law.cls, MultivariateNormal) else _note_independent


class Noise:
    """The block-diagonal covariance that `note_law` lays out, and division by its square root."""

    def __init__(self, sizes: list[int], tapered_in: Geometry | None = None) -> None:
        firsts = np.cumsum(sizes) - sizes
        places = np.cumsum(np.square(sizes)) - np.square(sizes)
        self.size = int(np.square(sizes).sum())
        self.diagonal = np.concatenate(
            [place + (n + 1) * np.arange(n) for place, n in zip(places, sizes, strict=True)]
        )
        self._blocks = [
            (first, place, n)
            for first, place, n in zip(firsts, places, sizes, strict=True)
            if n > 1
        ]
        self._tapered_in = tapered_in
        self._inverses: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def whiten(
        self, noise: np.ndarray, spread: np.ndarray, used: np.ndarray, table: np.ndarray
    ) -> float:
        """Give the rows of `table` independent noise of variance 1, and zero those not `used`.

        `spread` is the members' variance. Returns the log-determinant of the noise's square root.

        Raises
        ------
        LinAlgError
            If a block is no covariance matrix.
        """
        sd = np.sqrt(np.where(used, np.maximum(noise[self.diagonal], LEAST_NOISE * spread), 1.0))
        table /= sd[:, None]
        table[~used] = 0.0
        log_scale = np.log(sd).sum()
        for first, place, n in self._blocks:
            rows = slice(first, first + n)
            scale = used[rows] / sd[rows]
            correlation = noise[place : place + n * n].reshape(n, n) * scale * scale[:, None]
            np.fill_diagonal(correlation, 1.0)
            if np.count_nonzero(correlation) > n:
                inverse = self._inverse_factor(first, correlation)
                table[rows] = inverse @ table[rows]
                log_scale -= np.log(inverse.diagonal()).sum()
        return float(log_scale)

    def _inverse_factor(self, first: int, correlation: np.ndarray) -> np.ndarray:
        # The matrix seldom changes from row to row, and factoring it can outweigh all the rest.
        if first in self._inverses and np.array_equal(self._inverses[first][0], correlation):
            return self._inverses[first][1]
        if self._tapered_in is not None:
            _check_links(self._tapered_in, *(first + index for index in np.nonzero(correlation)))
        factor = factor_in_python(correlation)
        if np.isnan(factor).any():
            raise np.linalg.LinAlgError
        np.fill_diagonal(factor, np.maximum(factor.diagonal(), LEAST_NOISE**0.5))
        self._inverses[first] = correlation, np.linalg.inv(factor)
        return self._inverses[first][1]


def _check_links(geometry: Geometry, first: np.ndarray, second: np.ndarray) -> None:
    """Whitening mixes correlated observations, so under a taper they must share a position."""
    apart = geometry.observations[first] != geometry.observations[second]
    if len(found := np.nonzero(apart)[0]):
        raise ModelError(
            f'The variant "letkf" needs independent noise at different positions, but observations '
            f'{first[found[0]]} and {second[found[0]]} are correlated. Use variant="etkf".'
        )
