"""Runs a voice on sentences, and checks and plots what it says."""
