"""A vocoder that reads pitch, envelope and noise off the mel, and filters pulses and noise."""
