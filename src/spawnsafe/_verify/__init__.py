"""`run --verify`: compares each worker with its parent, by a walk of its own."""
