"""RFC 3161: asking authorities for timestamps, checking them, and knowing when one is due."""
