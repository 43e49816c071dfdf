"""Text as a model sees it: normalisation and symbols."""
