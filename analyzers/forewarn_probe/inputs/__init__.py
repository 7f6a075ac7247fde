"""The search for constructor arguments and inputs, for a model that no example calls."""
