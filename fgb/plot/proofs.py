"""Pictures of a loss, and of what was proved about its risk."""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fgb.arrays import float64
from fgb.estimators import FGBClassifier
from fgb.estimators.base import BaseFGB
from fgb.estimators.classifier import encode_like
from fgb.losses import LossLike, as_loss
from fgb.plot.canvas import as_fitted, axes, label
from fgb.settings import require_integer
from fgb.steps.proof import descent_bound
from fgb.theory import certify, risk

_PROOF_COLOURS = {"lipschitz": "C1", "enclosure": "C2", "evaluation": "C3"}


def history(model: Any, *, ax: Axes | None = None) -> Axes:
    """The risk by round, under the bound that each round proved, coloured by the kind of proof."""
    fitted, ax = as_fitted(model), axes(ax)
    record = fitted.history_
    risks = np.append(fitted.initial_risk_, record["risk"])
    rounds = np.arange(1, len(risks))
    ax.plot(risks, color="C0", label="training risk", zorder=3)
    for proof, colour in _PROOF_COLOURS.items():
        if (has := record["proof"] == proof).any():
            name = f"bound, by {proof}"
            ax.plot(rounds[has], record["bound"][has], "v", color=colour, ms=4, label=name)
    if np.isfinite(record["validation"]).any():
        ax.plot(rounds, record["validation"], "--", color="0.4", label="validation risk")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="round", ylabel="risk")
    ax.legend()
    return ax


def loss(
    loss: LossLike,
    y: Any = None,
    scores: tuple[float, float] = (-3.0, 3.0),
    *,
    ax: Axes | None = None,
) -> Axes:
    """One row's loss and its two derivatives, between two scores.

    `y` is the row's label, or a dict of its columns. `None` is 1 for a loss of the margin or with
    a link, and otherwise 0.
    """
    loss = as_loss(loss)
    if loss.outputs not in (None, 1) or loss.group is not None or loss.roles.n_classes is None:
        raise ValueError(f"The loss `{loss.name}` takes several scores. Use `fgb.plot.line`.")
    y = float(loss.of_margin or loss.link is not None) if y is None else y
    z = np.linspace(*scores, 400)
    with float64():
        value = partial(loss, jax.tree.map(jnp.float64, y))
        curves = [
            np.array(jax.vmap(f)(z)) for f in (value, jax.grad(value), jax.grad(jax.grad(value)))
        ]
    ax = axes(ax)
    ax.axhline(0, color="0.85", lw=1)
    for curve, name, style in zip(
        curves, ("loss", "slope", "curvature"), ("-", "--", ":"), strict=True
    ):
        ax.plot(z, curve, style, label=name)
    is_margin = loss.of_margin and y > 0
    ax.set(title=label(loss.name), xlabel="margin" if is_margin else f"score, for y = {label(y)}")
    ax.legend()
    return ax


def step(
    model: BaseFGB,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    index: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """`line` for one round of a fitted estimator, counted from 0, on its training data."""
    if not isinstance(as_fitted(model), BaseFGB):
        raise TypeError("Only an estimator holds its loss. Use `fgb.plot.line` with arrays.")
    require_integer("index", index, 0, model.n_estimators_ - 1)
    if not (taken := float(model.history_["step"][index])):
        raise ValueError(f"The round at index {index} took no step.")
    if isinstance(model, FGBClassifier):
        *_, y, sample_weight = encode_like(model, model.loss_, y, sample_weight)
    stages = list(islice(model.model_.staged_predict_raw(X), max(index - 1, 0), index + 1))
    before, after = [np.full_like(stages[0], model.model_.start), *stages][-2:]
    earlier = replace(model.model_, terms=model.model_.terms[:index])
    loss = model.loss_.with_params(**earlier.parameters)
    return line(loss, y, before, (after - before) / taken, taken, sample_weight, ax=ax)


def line(
    loss: LossLike,
    y: Any,
    scores: Any,
    direction: Any,
    step: float,
    sample_weight: Any = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The true risk along a direction, under its bound. The arguments are those of `certify`.

    The parabola's curvature holds on all of the range that is drawn. Where there is none, as at a
    kink, the enclosure's bound is drawn instead.
    """

    def certified(step: float) -> Any:
        return certify(loss, y, scores, direction, step, sample_weight)

    def risk_at(step: float) -> float:
        return risk(loss, y, np.asarray(scores) + step * np.asarray(direction), sample_weight)

    taken = certified(step)
    reach = 1.1 * max(step, taken.max_step) or 1.0
    whole = certified(reach) if reach < np.inf else taken
    has_parabola = reach < np.inf and np.isfinite(whole.curvature) and taken.proof == "lipschitz"
    if not has_parabola:
        reaches = (step or 1.0) * 1.5 ** np.arange(1, 10)
        reach = next((far for far in reaches if not risk_at(far) < taken.risk), reaches[-1])

    ax, steps = axes(ax), np.linspace(0, reach, 60)
    ax.axhline(taken.risk, color="0.85", lw=1)
    ax.plot(steps, [risk_at(t) for t in steps], color="C0", label="true risk")
    if has_parabola:
        terms = {"risk": whole.risk, "alignment": whole.alignment, "sq_norm": whole.sq_norm}
        bounds = descent_bound(**terms, lipschitz=whole.curvature, step=steps)
        ax.plot(steps, bounds, "--", color="C1", label=f"bound, with L = {whole.curvature:.3g}")
    else:
        proved = [(t, c.bound) for t in steps[::3] if (c := certified(t)).proof == "enclosure"]
        if proved:
            ax.plot(*zip(*proved, strict=True), "v", color="C2", ms=4, label="bound, by enclosure")
    ax.plot(step, risk_at(step), "o", color="C0", label="the step taken")
    ax.set(xlabel="step", ylabel="risk")
    ax.legend()
    return ax
