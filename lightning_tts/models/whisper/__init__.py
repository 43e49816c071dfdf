"""Whisper (Radford et al., 2022), with the weights and formats of transformers."""
