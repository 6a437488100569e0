"""Histogram trees."""
