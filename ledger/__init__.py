"""The log: its formats and proofs, its keys, its store and its one writer."""
