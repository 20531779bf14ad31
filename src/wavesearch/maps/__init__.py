"""From files and generators to a Map."""
