"""Audio files, log-mel features and their inverse."""
