"""The commands: arguments in, one call, a table out."""
