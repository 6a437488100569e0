"""Grow trees in JAX, level by level with static shapes, on any device."""
