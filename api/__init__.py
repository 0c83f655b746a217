"""The ways in. They parse, call and render; the rules live below."""
