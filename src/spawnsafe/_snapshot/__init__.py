"""What a worker is sent and in which order: the user's modules, library state, and the process."""
