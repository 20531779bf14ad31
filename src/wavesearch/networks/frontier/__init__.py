"""The frontier network: a sparse transformer that reads only the patches at the wave's front."""
