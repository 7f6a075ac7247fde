"""Torch-TensorRT."""
