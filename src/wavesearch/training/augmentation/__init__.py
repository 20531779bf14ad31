"""Obstacle planes to train on: district crops, generated obstacles, and mixtures of both."""
