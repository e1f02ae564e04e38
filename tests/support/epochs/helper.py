"""A module of the user's that only workers import."""

loads = []
