"""Districts and seeded route sets."""
