"""Compatibility with the published system's release: its files, flags and teacher-forced modes.

It is imported only if a checkpoint is named or one of those flags is given.
"""
