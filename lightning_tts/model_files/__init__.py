"""Finds the files that a MODEL or `model.init_from` names, ours or another program's."""
