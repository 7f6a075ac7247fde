"""Runs the user's files as Python would, from the first line to the last. See docs/runs.md.

Each file is compiled with hooks in it. They cut long loops short, go around a statement that cannot run here, and
note what was not reached.
"""
