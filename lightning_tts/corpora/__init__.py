"""Corpora: what every reader gives, and the prepared corpus that a run stores."""
