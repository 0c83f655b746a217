"""The Trust Runtime policy language, v0.3: one evaluator, for hosts, the ledger and auditors."""
