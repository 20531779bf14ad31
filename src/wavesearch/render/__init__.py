"""Frames, GIFs, plots and tables."""
