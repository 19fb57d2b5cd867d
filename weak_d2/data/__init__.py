"""From a `DATA` string to the model's inputs: formats, records, checks, the catalog, the mapper and the stream."""
