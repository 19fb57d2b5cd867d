"""Exact, faster forms of the operators that dominate on a CPU. Each leaves to torch what it would not win."""
