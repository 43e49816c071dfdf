"""The callbacks of a supervised run."""
