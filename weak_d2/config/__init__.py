"""The config keys that both methods share, and reading and checking configs."""
