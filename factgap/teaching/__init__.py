"""`factgap teach`: a file with rows added, so that a model learns its new facts and keeps the old ones."""
