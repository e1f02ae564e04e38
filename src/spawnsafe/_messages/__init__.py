"""Pickles what running processes send each other: tasks, results and queue items."""
