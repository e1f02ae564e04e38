"""Keeps pools and executors from hanging, and their workers from outliving the program."""
