"""The encoders and their heads. No I/O."""
