"""The `train` verb: a teacher, then its student."""
