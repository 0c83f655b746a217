"""Commands, scheduled jobs, settings, and the one place that wires them to the log."""
