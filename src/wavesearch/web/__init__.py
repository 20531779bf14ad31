"""The interactive page: its server, and its player as a standalone HTML file."""
