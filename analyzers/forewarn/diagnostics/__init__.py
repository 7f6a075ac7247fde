"""What a check has found, and the list of the rules that word it."""
