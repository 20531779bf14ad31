"""Walkers: small policies that solve a maze one move at a time."""
