"""Text as people type it in Latin letters: a model of their spellings, which runs both ways."""
