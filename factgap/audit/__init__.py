"""`factgap split`: label a user's rows, hand back a better file, and say what was found and how to measure its cost."""
