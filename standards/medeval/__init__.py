"""MedEval-1. Section numbers are those of its text, v0.1."""
