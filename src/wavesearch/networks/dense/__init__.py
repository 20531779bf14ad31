"""The dense network: a cost field on a scratchpad, computed from the obstacle plane alone."""
