"""From files and frames to encoded tables: reading, schema, shards, gaps and splits."""
