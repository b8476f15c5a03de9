"""Training SentencePiece, encoding, and measuring tokenizers."""
