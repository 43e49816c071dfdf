"""Text as a model sees it: sentences, phonemes and symbols."""
