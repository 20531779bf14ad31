"""The latent network, which learns from finished routes alone. Read model.py, loss.py, data.py."""
