"""What libraries hold: where each of their objects lives, and what has changed since the import."""
