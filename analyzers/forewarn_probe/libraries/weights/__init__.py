"""Reads what is in a checkpoint without its values, and finds whether it fits a model."""
