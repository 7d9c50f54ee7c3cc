"""A model's files, weights, adapters, tokens and chat template, as the engines and training both load them."""
