"""From what the readers found to what a run trains on: joining, filtering, splits, the cache."""
