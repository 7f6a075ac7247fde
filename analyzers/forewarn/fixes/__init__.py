"""Edits that mend a finding: proposed, tried on a copy, and written."""
