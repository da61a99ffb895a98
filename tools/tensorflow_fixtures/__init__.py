"""Writes the SavedModels that the tests load, with TensorFlow's answers: `make fixtures`."""
