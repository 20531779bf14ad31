"""Reading OpenStreetMap files into features."""
