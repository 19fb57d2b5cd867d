"""What the evaluators of both methods share."""
