"""`factgap export`: write a model out, and ask the result what its source knew."""
