"""Log-mels to samples."""
