"""The learned planners."""
