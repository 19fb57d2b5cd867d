"""Operators. The fast ones are exact, and leave to torch what they would not win."""
