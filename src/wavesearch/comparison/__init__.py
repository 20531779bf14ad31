"""Comparisons of planners, and of walkers, on identical routes."""
