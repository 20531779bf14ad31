"""Queries, planners, routes, Dijkstra's algorithm and the rollout loop."""
