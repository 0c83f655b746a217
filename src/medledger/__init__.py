"""An audit ledger for medical-AI evidence that anyone can verify offline."""
