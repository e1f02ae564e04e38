"""Reads objects, bytecode and source files, and runs none of the program's code."""
