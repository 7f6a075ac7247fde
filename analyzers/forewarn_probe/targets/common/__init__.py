"""What the targets share. Every other module or package beside this one is a target."""
