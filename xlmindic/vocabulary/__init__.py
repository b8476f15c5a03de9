"""Changing a trained encoder's vocabulary."""
