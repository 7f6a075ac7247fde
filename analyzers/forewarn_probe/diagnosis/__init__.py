"""From an exception to a fault: what disagreed, whether it is certain, and what else would fail after it."""
