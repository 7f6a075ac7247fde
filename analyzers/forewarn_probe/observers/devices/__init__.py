"""Tensors that meet on different devices."""
