"""`run --verify`: compares each worker with its parent at the moment of the snapshot."""
