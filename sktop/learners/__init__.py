"""How a model is made: the built-in network, the user's module, or a wrapped classifier."""
