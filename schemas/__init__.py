"""JSON Schemas, validation and canonical JSON."""
