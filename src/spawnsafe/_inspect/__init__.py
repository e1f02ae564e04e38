"""Answers questions about the program's objects, bytecode and source, without running its code."""
