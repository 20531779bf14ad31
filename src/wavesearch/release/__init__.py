"""Sharing a run: uploads to the Hub, and bundles that reproduce its results."""
