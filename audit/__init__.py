"""The offline verifier. It needs no database, server or network, and trusts only the auditor."""
