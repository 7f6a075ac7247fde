"""What the user's code gets in place of things that a check must not do, or cannot have."""
