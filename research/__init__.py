"""Experiments that are no part of the package."""
