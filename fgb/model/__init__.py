"""The fitted additive model. Nothing here knows how it was trained, and nothing imports JAX."""
