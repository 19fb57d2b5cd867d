"""Training, scoring and prediction, for either method."""
