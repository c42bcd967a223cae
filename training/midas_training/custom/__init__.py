"""Models with their own tag set: pretraining the context layers, and fitting them to labelled conversations."""
