"""What a run leaves on the disk: its folder, logs, checkpoints and saved model."""
