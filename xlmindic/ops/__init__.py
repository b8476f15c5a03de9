"""The commands beside `study`, with a file for each."""
