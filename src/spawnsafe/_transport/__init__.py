"""Takes a pickle, with its buffers and handles, from the parent to a worker."""
