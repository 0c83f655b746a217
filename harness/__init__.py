"""MedEval-1 scoring (sections 2 to 6), on the user's own machine. The server never imports it."""

# Covers each constant that the specification leaves open. A change to one needs a new version.
BEHAVIOUR_VERSION = "medledger-harness-1"
