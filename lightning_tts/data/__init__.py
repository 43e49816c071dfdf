"""From a corpus to batches: judge it once, plan its updates, and load each rank's share."""
