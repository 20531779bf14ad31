"""Time and memory of the planners, the commands and the public functions."""
