"""One file's check: run the probe, then turn its facts into a report."""
