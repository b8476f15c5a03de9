"""Normalising, finding the script, and transliterating."""
