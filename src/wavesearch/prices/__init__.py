"""Prices learned from example routes."""
