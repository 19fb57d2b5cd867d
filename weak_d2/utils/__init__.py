"""Small parts that know nothing of the methods, the data or the config."""
