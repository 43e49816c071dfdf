"""Finds how an update may be split into micro-batches, before the first step."""
