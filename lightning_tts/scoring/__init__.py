"""Distances between a result and its reference."""
