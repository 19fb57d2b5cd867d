"""Scoring detections, and choosing those to keep."""
