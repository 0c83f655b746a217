"""The governance board's console."""
