"""What the ledger, as it stands, makes of a statement: an event's payload, or a refusal.

Each function reads only the stated members of what it is given. So the server calls it with a
request, and an auditor with the recorded payload, which must come out unchanged.
"""
