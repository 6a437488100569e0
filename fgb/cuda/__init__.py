"""Run CUDA kernels, written in Python, inside XLA programs. Each has a twin in plain JAX."""
