"""Starts workers: contexts, the launchers for each platform, the template, and the worker."""
