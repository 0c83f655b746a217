"""A worked history for `medledger demo`. Every model, number and host in it is simulated."""
