"""`run --verify`: compares each worker with its parent, by a walk that the snapshot does not use."""
