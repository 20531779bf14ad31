"""Run directories: the run lookup, weights, custom model code, model cards and Hub names."""
