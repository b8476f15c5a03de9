"""Documents to cleaned documents to token shards."""
