"""Pictures of what a model's features do."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fgb.arrays import Array, Floats
from fgb.model.additive import Model
from fgb.model.effects import effects, is_additive, quantiles
from fgb.plot.canvas import as_fitted, axes, label
from fgb.settings import require_integer

_N_POINTS = 200
_MOST_LEVELS = 12
_MOST_SHAPES = 9  # unless features are named


def importances(model: Any, top: int = 20, *, ax: Axes | None = None) -> Axes:
    """The `top` largest of `feature_importances_`."""
    require_integer("top", top, 1)
    fitted, ax = as_fitted(model), axes(ax)
    shares, names = fitted.feature_importances_, _names(fitted.model_)
    order = np.argsort(-shares, kind="stable")[:top][::-1]
    ax.barh(range(len(order)), shares[order], tick_label=[label(names[k]) for k in order])
    ax.locator_params("x", nbins=5)
    ax.set(xlabel="share of importance")
    return ax


def shapes(model: Any, features: Sequence[Hashable] | None = None, *, ax: Any = None) -> Array:
    """Each feature's effect on the raw score of a model of `Linear` or `Splines`.

    Effects have the mean zero over the training rows. Ticks on the floor mark the quantiles.

    Args:
        features: Names, or positions for a model of an array. `None` is the most important nine.
        ax: One axes for each feature.
    """
    fitted = as_fitted(model)
    model, names = fitted.model_, _names(fitted.model_)
    if (typical := quantiles(model.encoder)) is None or not is_additive(model):
        raise ValueError("Only a model of `Linear` and `Splines` has one shape for each feature.")
    if features is None:
        count = _MOST_SHAPES if ax is None else np.size(ax)
        chosen = np.argsort(-fitted.feature_importances_, kind="stable")[:count].tolist()
    else:
        features = [features] if isinstance(features, str | int) else features
        known = model.schema.names or range(len(names))
        if unknown := [feature for feature in features if feature not in known]:
            raise ValueError(f"The model has no feature {unknown[0]!r}.")
        chosen = [list(known).index(feature) for feature in features]
    if not chosen:
        raise ValueError("`features` is empty.")
    panels = _panels(len(chosen)) if ax is None else np.ravel(ax)
    if len(panels) < len(chosen):
        raise ValueError(f"`ax` holds {len(panels)} axes, for {len(chosen)} features.")

    for feature, panel in zip(chosen, panels, strict=False):
        panel.axhline(0, color="0.85", lw=1)
        draw = _draw_levels if model.schema.fields[feature].categories else _draw_curve
        draw(panel, model, feature, typical[:, feature])
        panel.set_title(label(names[feature]), fontsize="medium")
    panels[0].set_ylabel("effect on the score")
    if np.ndim(model.start):
        outputs = getattr(fitted, "classes_", model.outputs or range(np.size(model.start)))
        handles = [Line2D([], [], color=f"C{k}") for k in range(len(outputs))]
        panels[0].legend(handles, [label(output) for output in outputs], fontsize="small")
    return panels


def _panels(count: int) -> Array:
    n_columns = min(count, 3)
    n_rows = math.ceil(count / n_columns)
    figure = plt.figure(figsize=(3.3 * n_columns, 2.7 * n_rows), layout="constrained")
    first = figure.add_subplot(n_rows, n_columns, 1)
    others = (figure.add_subplot(n_rows, n_columns, k + 1, sharey=first) for k in range(1, count))
    return np.array([first, *others])


def _draw_curve(ax: Axes, model: Model, feature: int, typical: Floats) -> None:
    finite = typical[np.isfinite(typical)]
    if len(finite):
        x = np.union1d(np.linspace(finite[0], finite[-1], _N_POINTS), finite)
        for k, effect in enumerate(_effect(model, feature, x)):
            ax.plot(x, effect, color=f"C{k}")
        ax.locator_params("x", nbins=4)
        floor = ax.get_xaxis_transform()
        ax.plot(finite, np.full_like(finite, 0.02), "|", color="0.4", alpha=0.4, transform=floor)
    if np.isnan(typical).any():
        beside = ax.get_yaxis_transform()
        for k, (effect,) in enumerate(_effect(model, feature, np.array([np.nan]))):
            ax.axhline(effect, color=f"C{k}", ls=":")
            ax.text(0.98, effect, "missing", ha="right", va="bottom", transform=beside, size=8)
    if model.schema.fields[feature].is_time:
        ax.set_xlabel("microseconds")


def _draw_levels(ax: Axes, model: Model, feature: int, typical: Floats) -> None:
    """The commonest levels."""
    names = [label(level) for level in model.schema.fields[feature].categories[:_MOST_LEVELS]]
    codes = np.arange(len(names), dtype=float)
    if np.isnan(typical).any():
        names, codes = [*names, "missing"], np.append(codes, np.nan)
    for k, effect in enumerate(_effect(model, feature, codes)):
        ax.plot(effect, "o", color=f"C{k}")
    ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", size=8)
    ax.set_xlim(-0.5, len(names) - 0.5)


def _effect(model: Model, feature: int, x: Floats) -> Floats:
    """As (outputs, len(x))."""
    values = np.full((len(x), len(model.schema.fields)), np.nan)
    values[:, feature] = x
    return effects(model, values)[1][:, feature].reshape(len(x), -1).T


def _names(model: Model) -> Sequence[Hashable]:
    return model.schema.names or [f"feature {k}" for k in range(len(model.schema.fields))]
