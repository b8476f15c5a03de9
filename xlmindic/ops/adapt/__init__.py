"""`xlmindic adapt`: choose cheap remedies for a published encoder, and make and export the model."""
