"""Reads TensorFlow SavedModels, without TensorFlow."""
