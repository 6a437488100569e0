"""Losses beyond the zoo, chosen to reach every rule: library functions and awkward spellings."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats
from optax import losses

from fgb.bounds import stirling_error
from tests.zoo import N_CLASSES, Specimen, bits, classes, counts, fractions, positives, reals

MATRIX = np.array([[2.0, -1.0, 0.5], [-1.0, 3.0, 0.0], [0.5, 0.0, 1.0]])


def _of_residual(function, smooth=True):
    return Specimen(lambda y, z: function(z - y), reals, smooth=smooth)


def _of_fraction(function):
    return Specimen(lambda y, z: y * function(0.1 + 0.8 * jax.nn.sigmoid(z)), reals)


def _kinked(function):
    return _of_residual(function, smooth=False)


def _density(logpdf, labels, n_scores=2, smooth=True):
    return Specimen(lambda y, z: -logpdf(y, *jnp.exp(z / 2)), labels, (n_scores,), smooth)


def _multiclass(loss, smooth=True):
    return Specimen(lambda y, z: loss(z, y.astype(int)), classes, (N_CLASSES,), smooth)


def _one_hot(loss, smooth=True):
    return _multiclass(lambda z, y: loss(z, jax.nn.one_hot(y, N_CLASSES)), smooth)


def _vector(function, smooth=True):
    return Specimen(lambda y, z: function(z - y), reals, (3,), smooth)


def _three_part_huber(r):
    return jnp.where(r > 1, r - 0.5, jnp.where(r < -1, -r - 0.5, 0.5 * r**2))


def _horner(r):
    total, partial_sums = lax.scan(lambda s, c: (s * r + c, s), 0.0, jnp.arange(3.0), reverse=True)
    return total + partial_sums[0]


_SMOOTH = "sin cos arctan sinh cosh tanh arcsinh expm1 exp2 square"
_SMOOTH_ACTIVATIONS = "sigmoid softplus silu gelu mish log_sigmoid"
_KINKED_ACTIVATIONS = (
    "relu relu6 elu selu celu leaky_relu hard_tanh hard_sigmoid hard_silu soft_sign sparse_plus"
    " squareplus"
)

FUNCTIONS = {
    **{name: _of_residual(getattr(jnp, name)) for name in _SMOOTH.split()},
    **{name: _of_residual(getattr(jax.nn, name)) for name in _SMOOTH_ACTIVATIONS.split()},
    **{name: _kinked(getattr(jax.nn, name)) for name in _KINKED_ACTIVATIONS.split()},
    **{name: _kinked(getattr(jnp, name)) for name in ("floor", "ceil", "round", "sign", "trunc")},
    **{
        name: _of_fraction(getattr(jnp, name))
        for name in ("arcsin", "arccos", "arctanh", "tan", "log2", "log10", "cbrt", "reciprocal")
    },
    **{
        name: _of_fraction(getattr(special, name))
        for name in ("logit", "erfinv", "ndtri", "entr", "digamma", "gammaln")
    },
    **{name: _of_residual(getattr(special, name)) for name in ("erf", "erfc", "ndtr", "log_ndtr")},
    "stirling_error": _of_residual(lambda r: stirling_error(jnp.exp(r))),
    "arccosh": _of_residual(lambda r: jnp.arccosh(2 + r**2)),
    "rsqrt": _of_residual(lambda r: lax.rsqrt(1 + r**2)),
    "hypot": _of_residual(lambda r: jnp.hypot(r, 1.0)),
    "exact gelu": _of_residual(lambda r: jax.nn.gelu(r, approximate=False)),
    "log1mexp": _of_fraction(jax.nn.log1mexp),
    "logaddexp2": _of_residual(lambda r: jnp.logaddexp2(r, -r)),
    "polyval": _of_residual(lambda r: jnp.polyval(jnp.array([1.0, -2.0, 0.5]), r)),
    "power of two": _of_residual(lambda r: 2**r),
    "moving exponent": _of_fraction(lambda p: p**p),
    "xlogy": Specimen(lambda y, z: -special.xlogy(y, jax.nn.sigmoid(z)), bits),
    "xlog1py": Specimen(lambda y, z: -special.xlog1py(y, -jax.nn.sigmoid(z)), bits),
    "rel_entr": Specimen(lambda y, z: special.rel_entr(y, jnp.exp(z)), positives),
    "arctan2": _kinked(lambda r: jnp.arctan2(jnp.sin(r), jnp.cos(r))),
    "remainder": _kinked(lambda r: (r % 2 - 1) ** 2),
    "clip": _kinked(lambda r: jnp.clip(r, -1, 2) ** 2),
    "clamp": _kinked(lambda r: lax.clamp(-1.0, r, 2.0) * r),
    "table": _kinked(lambda r: r * jnp.array([1.0, 3.0, 2.0])[jnp.floor(r).astype(int)]),
    "heaviside": _kinked(lambda r: jnp.heaviside(r, 0.5)),
    "nan_to_num": _of_residual(lambda r: jnp.nan_to_num(r**2)),
    "cusp": _kinked(lambda r: jnp.sqrt(jnp.abs(r))),
    "zero-one": _kinked(lambda r: (r > 0).astype(float)),
    "integer count": _kinked(lambda r: r * ((r > 0).astype(int) + 2 * (r >= 1) + True)),
    "integer cast": _kinked(lambda r: r.astype(int) * r),
    "equality": _kinked(lambda r: jnp.where(r == 0, 5.0, r**2)),
    "logic": _kinked(lambda r: jnp.where((r > -1) & ~(r > 1) | ((r > 2) ^ (r > 3)), r**2, 3.0)),
    "mismatched huber": _kinked(lambda r: jnp.where(jnp.abs(r) < 1, r**2, jnp.abs(r) + 1)),
    "three-part huber": _kinked(_three_part_huber),
    "guarded log": _kinked(lambda r: jnp.where(r > 1, jnp.log(r), r - 1)),
    "cond": _kinked(lambda r: lax.cond(r > 0, jnp.square, lambda r: 1 - r, r)),
    "switch": _kinked(lambda r: lax.switch(r.astype(int), [jnp.sin, jnp.square, jnp.negative], r)),
    "select": _kinked(lambda r: jnp.select([r < -1, r < 1], [-r, r**2], 2 * r)),
    "piecewise": _kinked(lambda r: jnp.piecewise(r, [r < 0, r >= 0], [jnp.cos, jnp.exp])),
    "cond on the label": Specimen(lambda y, z: lax.cond(y > 0, jnp.exp, jnp.square, z), reals),
    "scan": _of_residual(_horner),
    "fori_loop": _of_residual(lambda r: lax.fori_loop(0, 3, lambda i, s: jnp.tanh(s) + i * r, r)),
    "checkpoint": _of_residual(jax.checkpoint(jnp.cosh)),
}

ARRAYS = {
    "quadratic form": _vector(lambda r: r @ MATRIX @ r),
    "outer product": _vector(lambda r: jnp.einsum("i,j,ij->", r, jnp.tanh(r), MATRIX)),
    "norm": _vector(jnp.linalg.norm, smooth=False),
    "variance": _vector(jnp.var),
    "product": _vector(jnp.prod),
    "cumsum": _vector(lambda r: jnp.sum(jnp.cumsum(r)[::-1] ** 2 * jnp.arange(3))),
    "running": _vector(lambda r: (jnp.cumprod(r) + lax.cumlogsumexp(r, reverse=True))[1]),
    "running maximum": _vector(lambda r: (lax.cummax(r) * lax.cummin(r))[1], smooth=False),
    "update": _vector(lambda r: jnp.sum(r.at[0].set(1.0).at[1].add(r[2]) ** 2)),
    "pad and stack": _vector(lambda r: jnp.cos(jnp.stack([jnp.pad(r, 1), jnp.ones(5)])).sum()),
    "spread": _vector(lambda r: jnp.max(r) - jnp.min(r) ** 2, smooth=False),
    "any": _vector(lambda r: jnp.where(jnp.any(r > 1), r[0], jnp.all(r < 0) * r[1]), smooth=False),
    "sort": _vector(lambda r: jnp.sort(r) ** 2 @ jnp.arange(3.0), smooth=False),
    "argmax": _vector(lambda r: r[jnp.argmax(r)] + jnp.argmin(r), smooth=False),
    "entrywise huber": _vector(lambda r: _three_part_huber(r).sum(), smooth=False),
    "mixed branch": _vector(lambda r: jnp.where(r < 1, r * r.sum(), 0).sum(), smooth=False),
    "naive logsumexp": _vector(lambda r: jnp.log(jnp.sum(jnp.exp(r)))),
    "shifted logsumexp": _vector(lambda r: r.max() + jnp.log(jnp.sum(jnp.exp(r - r.max())))),
    "weighted logsumexp": _vector(lambda r: special.logsumexp(r, b=jnp.arange(3.0)), smooth=False),
    "masked log_softmax": _vector(lambda r: jax.nn.log_softmax(r, where=jnp.arange(3) != 1)[0]),
    "masked softmax": _vector(lambda r: jax.nn.softmax(r, where=jnp.arange(3) != 1) @ MATRIX[0]),
    "masked logsumexp": _vector(lambda r: special.logsumexp(r, where=jnp.arange(3) != 1)),
    "logsumexp of rows": _vector(lambda r: special.logsumexp(MATRIX * r, axis=1) @ MATRIX[0]),
    "softmax of columns": _vector(lambda r: jax.nn.log_softmax(jnp.diag(r), axis=0)[0, 1]),
}

DENSITIES = {
    "beta": _density(stats.beta.logpdf, fractions),
    "cauchy": _density(stats.cauchy.logpdf, reals),
    "chi2": _density(stats.chi2.logpdf, positives, 1),
    "expon": _density(lambda y, s: stats.expon.logpdf(y, scale=s), positives, 1),
    "gamma": _density(lambda y, a, s: stats.gamma.logpdf(y, a, scale=s), positives),
    "gennorm": _density(stats.gennorm.logpdf, reals, 1),
    "laplace": _density(stats.laplace.logpdf, reals, smooth=False),
    "logistic": _density(stats.logistic.logpdf, reals),
    "norm": _density(stats.norm.logpdf, reals),
    "norm logcdf": _density(stats.norm.logcdf, reals),
    "norm logsf": _density(stats.norm.logsf, reals),
    "pareto": _density(lambda y, b: stats.pareto.logpdf(1 + y, b), positives, 1),
    "t": _density(lambda y, m, s: stats.t.logpdf(y, 4.0, m, s), reals),
    "vonmises": _density(lambda y, m: stats.vonmises.logpdf(y - m, 2.0), reals, 1),
    "bernoulli": _density(lambda y, o: stats.bernoulli.logpmf(y, o / (1 + o)), bits, 1),
    "binom": _density(lambda y, o: stats.binom.logpmf(y, 30, o / (1 + o)), counts, 1),
    "geom": _density(lambda y, o: stats.geom.logpmf(y + 1, o / (1 + o)), counts, 1),
    "nbinom": _density(lambda y, n, o: stats.nbinom.logpmf(y, n, o / (1 + o)), counts),
    "poisson": _density(stats.poisson.logpmf, counts, 1),
}

OPTAX = {
    "l2": Specimen(lambda y, z: losses.l2_loss(z, y) + losses.squared_error(z, y), reals),
    "hinge": Specimen(lambda y, z: losses.hinge_loss(z, 2 * y - 1), bits, smooth=False),
    "perceptron": Specimen(lambda y, z: losses.perceptron_loss(z, 2 * y - 1), bits, smooth=False),
    "sparsemax": Specimen(lambda y, z: losses.sparsemax_loss(z, y), bits, smooth=False),
    "focal": Specimen(lambda y, z: losses.sigmoid_focal_loss(z, y, alpha=0.25), fractions),
    "softmax": _one_hot(losses.softmax_cross_entropy),
    "safe softmax": _one_hot(losses.safe_softmax_cross_entropy, smooth=False),
    "poly": _one_hot(losses.poly_loss_cross_entropy),
    "kl": _one_hot(lambda z, p: losses.kl_divergence(jax.nn.log_softmax(z), p)),
    "generalised kl": _one_hot(losses.generalized_kl_divergence),
    "cosine": _one_hot(losses.cosine_distance, smooth=False),
    "ranking softmax": _one_hot(losses.ranking_softmax_loss),
    "multiclass hinge": _multiclass(losses.multiclass_hinge_loss, smooth=False),
    "multiclass perceptron": _multiclass(losses.multiclass_perceptron_loss, smooth=False),
    "multiclass sparsemax": _multiclass(
        lambda z, y: losses.multiclass_sparsemax_loss(z[None], y[None])[0], smooth=False
    ),
}

CATALOGUE = {
    **FUNCTIONS,
    **ARRAYS,
    **{f"stats {name}": specimen for name, specimen in DENSITIES.items()},
    **{f"optax {name}": specimen for name, specimen in OPTAX.items()},
}
