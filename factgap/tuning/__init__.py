"""`factgap train`: labels, material, an adapter and its verdict, one after the other."""
