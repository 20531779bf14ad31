"""A vision-language model that is given an image of the map, and responds with a polyline."""
