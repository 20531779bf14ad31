"""The library behind `wavesearch route`: from a map file and coordinates to exported routes."""
