"""The fitted additive model. It knows nothing of training, and needs JAX only on a device."""
