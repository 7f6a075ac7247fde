"""Runs slices of the user's modules.

No statement runs when a module is loaded. Each becomes a step, and each name that it binds or changes gets a cell
that runs the step when something reads the name. `explore` then runs the steps that build or call a model.
"""
