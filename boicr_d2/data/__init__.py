"""Mappers, proposal files, and the files that `label` writes."""
