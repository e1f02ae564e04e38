"""Finds out, without starting a worker, why an object cannot be sent and how large it is."""
