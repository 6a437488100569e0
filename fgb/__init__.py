"""Gradient boosting on any differentiable loss, with a proof for every step."""

import lazy_loader

# Names are imported on first use, so loading and predicting start neither JAX nor scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
