"""What torch has removed or deprecated, where a file uses it, and what to write instead."""
