"""The rules of the standards that the ledger records. Pure: no I/O and no clock."""
