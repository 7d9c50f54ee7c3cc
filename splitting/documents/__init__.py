"""Rows from a user's documents: a FAQ's as they stand, and those that a writer makes of prose."""
