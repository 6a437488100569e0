"""Read class probabilities out of a binary loss."""

import numpy as np

from fgb.arrays import float64
from fgb.losses.checks import require_both_classes_matter, slopes
from fgb.losses.definition import Loss
from fgb.losses.tracing import TracedLoss, trace
from fgb.model.links import Link, NamedLink, TabulatedLink
from fgb.rows import HostRows, Rows


def binary_link(loss: Loss) -> Link | None:
    """Check a loss for labels 0 and 1, and return the link that gives its probabilities."""
    with float64():
        traced, rows = trace(loss), HostRows()
        require_both_classes_matter(traced, rows)
        return loss.link or _derive_link(traced, rows)


def _derive_link(loss: TracedLoss, rows: Rows) -> Link | None:
    """The probability at which each score is optimal; `None` if the loss does not tell.

    The expected loss is stationary where `p l'(1, z) + (1 - p) l'(0, z) = 0`. This is solved for
    `p` on a grid, and kept on the stretch around one half where it is finite and increasing.
    """
    scores = 1e-2 * np.sinh(np.linspace(-14.5, 14.5, 6144))  # Steps of half a percent, up to 1e4.
    negative, positive = (slopes(loss, rows, np.full_like(scores, y), scores) for y in (0, 1))
    probability = negative / (negative - positive)
    finite = np.isfinite(probability)
    # Rounding makes a constant probability, such as the sigmoid loss's, wobble.
    rises = finite[:-1] & finite[1:] & (np.diff(probability) > 1e-14)
    crossings = np.flatnonzero(rises & (probability[:-1] < 0.5) & (probability[1:] >= 0.5))
    if not len(crossings):
        return None
    middle = crossings[np.abs(scores[crossings]).argmin()]
    breaks = np.flatnonzero(~rises)
    stretch = slice(
        breaks[breaks < middle].max(initial=-1) + 1,
        breaks[breaks > middle].min(initial=len(rises)) + 1,
    )
    scores, probability = scores[stretch], probability[stretch]
    if len(scores) < 16 or np.ptp(probability) < 1e-3:  # A jump or noise, not a slope.
        return None
    if np.allclose(probability, (logit := NamedLink("logit"))(scores), rtol=0, atol=1e-9):
        return logit
    return TabulatedLink(scores, probability)
