"""Runs the user's models in the user's interpreter. Imports only the standard library and torch."""
