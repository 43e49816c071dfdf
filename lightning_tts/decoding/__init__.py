"""From a CTC model's output to words: long recordings, beam search and language models."""
