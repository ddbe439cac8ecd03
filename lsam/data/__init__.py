"""From batches of cells to encoded tables: the schema, shards, gaps and splits."""
