"""`factgap run`: a study's schema, its plan of stages, and their running. Nothing outside knows what a Study is."""
