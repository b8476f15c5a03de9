"""Weights and tokenizers to and from the transformers format."""
