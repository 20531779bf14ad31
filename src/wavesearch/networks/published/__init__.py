"""The published wave search: a vision transformer looped on a scratchpad of one bit per cell."""
