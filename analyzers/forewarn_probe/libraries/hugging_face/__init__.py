"""Hugging Face's libraries run for real. Only their edges are replaced: the hub, weights and long loops."""
