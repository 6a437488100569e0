"""Gradient boosting on any differentiable loss, with a proof for every step."""
