"""The demo: both methods on pictures that it draws itself. Run it with `make demo`."""
