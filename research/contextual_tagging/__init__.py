"""The experiment of Paranjape and Neubig (2019): what context and pretraining add, by amount of training data."""
