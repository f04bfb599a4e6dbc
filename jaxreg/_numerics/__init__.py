"""Numerical building blocks that every family shares."""
