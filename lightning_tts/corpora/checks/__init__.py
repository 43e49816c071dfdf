"""Finds what is wrong with a corpus, and tells the user."""
