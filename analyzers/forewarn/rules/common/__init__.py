"""What the rules share. Every other module beside this package is a rule."""
