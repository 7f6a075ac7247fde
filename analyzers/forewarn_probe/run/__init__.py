"""What every part of a child needs: its state, its channel to the runner, and places in the user's code."""
