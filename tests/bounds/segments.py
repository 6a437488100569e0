"""Hold both bounds against the loss itself, on a dense grid along many segments."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from fgb.bounds import Interval, change_bound, hessian_range

TIMES = np.concatenate([[0.0, 1e-6, 1e-3], np.arange(1, 33) / 32])


def run(function, *columns):
    """Map a function over rows. Tests spend their time compiling, so do that in haste."""
    lowered = jax.jit(jax.vmap(function)).lower(*columns)
    compiled = lowered.compile({"xla_backend_optimization_level": 0})
    return jax.tree.map(np.asarray, compiled(*columns))


def draw_segments(rng, labels, shape=(), n=256):
    """Labels, scores and moves: a quarter on ties and signed zeros, an eighth far out."""
    y = labels(rng, n)
    z = rng.normal(scale=1.5, size=(n, *shape))
    move = (rng.normal(size=z.shape).T * rng.choice([0.03, 0.3, 3.0], n)).T
    tied, far = slice(0, n // 4), slice(n // 4, 3 * n // 8)
    whole = np.array([-2.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 2.0])
    z[tied], move[tied] = rng.choice(whole, (2, *z[tied].shape))
    if (y < 0).any() and y.ndim == 1:
        y[tied] = rng.choice(whole, y[tied].shape)
    z[far] *= rng.choice([10.0, 300.0, 1e5, 1e200], z[far].shape)
    move[far] = (z[far] + move[far]) - z[far]
    return y, z, move


@dataclass(frozen=True)
class Survey:
    """The two bounds for each segment, beside the loss and its derivatives at `TIMES`."""

    hessian: Interval
    bound: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    bends: np.ndarray

    @property
    def change(self):
        return self.values[:, -1] - self.values[:, 0]

    def assert_sound(self, rows=slice(None), tolerance=1e-9):
        assert not np.isnan([*self.hessian, self.bound]).any()
        with np.errstate(all="ignore"):
            for claim, false in self._false_claims(tolerance).items():
                assert not false[rows].any(), f"{claim}: rows {np.flatnonzero(false.any(axis=1))}"

    def _false_claims(self, tolerance):
        low, high, bound = (x[:, None] for x in (*self.hessian, self.bound))
        rise = self.values - self.values[:, :1]
        noise = tolerance * (1 + abs(self.values) + abs(self.values[:, :1]))
        blur = 1e3 * tolerance * (1 + abs(self.bends) + abs(self.slopes))
        # Taylor's theorem fails if the Hessian range hides a kink, or if `jax.grad` is wrong.
        remainder = rise - self.slopes[:, :1] * TIMES
        room = noise + blur[:, :1] * TIMES
        return {
            "change above its bound": rise > np.maximum(bound, bound * TIMES) + noise,
            "bound on an undefined loss": np.isfinite(bound) & ~np.isfinite(self.values),
            "Hessian out of range": (self.bends < low - blur) | (self.bends > high + blur),
            "remainder too high": remainder > high * TIMES**2 / 2 + room,
            "remainder too low": remainder < low * TIMES**2 / 2 - room,
        }


def survey(loss, y, z, move):
    def row(y, z, move):
        def slope(t):
            return jax.jvp(lambda z: loss(y, z), (z + t * move,), (move,))

        box = Interval(jnp.minimum(z, z + move), jnp.maximum(z, z + move))
        (values, slopes), (_, bends) = jax.vmap(lambda t: jax.jvp(slope, (t,), (1.0,)))(TIMES)
        hessian = hessian_range(loss, y, box, move)
        return hessian, change_bound(loss, y, z, move), values, slopes, bends

    return Survey(*run(row, y, z, move))
