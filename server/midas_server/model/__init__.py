"""From words to acts: the model folder, the segmenter, the classifier and decoding. No sessions, no transport."""
