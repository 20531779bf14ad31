"""Scoring rules, reports and the evaluation record schema."""
