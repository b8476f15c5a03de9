"""Token shards to global batches, with masking and sentence order on the device."""
