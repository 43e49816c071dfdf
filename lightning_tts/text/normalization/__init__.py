"""Spells out numbers, signs and abbreviations, with a module for each language."""
