"""Training, evaluation and export of midas-dialog models."""
