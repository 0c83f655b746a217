"""Etalon 0.0.2: its bundles, its decision, and the triggers that end a qualification."""
