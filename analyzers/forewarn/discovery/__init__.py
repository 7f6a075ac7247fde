"""Finds models, and what to call them with."""
