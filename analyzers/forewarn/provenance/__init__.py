"""Follows a size back to the expressions that set it."""
