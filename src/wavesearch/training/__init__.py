"""One training loop for every network, configured by a recipe."""
