"""SurgEval 0.3: its jobs, boards, conformance reports and equivalence artefacts."""
