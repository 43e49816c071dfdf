"""Our own stored weights: saved models and checkpoints, read and written."""
