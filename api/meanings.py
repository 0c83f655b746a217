"""What each finding's code means, for the console, `findings --codes` and the reference."""

FINDINGS = {
    "Decisions": {
        "passport_not_active": "The model was used while its passport was not active",
        "replay_diverged": "The host logged something other than what its policy gives",
        "contradicts_policy": "No rule of the policy can give what the host logged",
        "model_mismatch": "The inference was by another model than the passport's",
        "example_policy_enforced": "An example policy was enforced",
        "effective_action_mismatch": "What the caller was told contradicts the policy's mode",
        "envelope_hash_mismatch": "The envelope that came is not the one that was decided on",
        "invalid_envelope": "The envelope that came is not valid",
        "line_unchained": "The line does not follow the one before it in the host's log",
        "clock_ahead": "The host's clock is over 10 minutes ahead",
    },
    "Hosts and policies": {
        "host_silent": "An open chain missed three heartbeats while the ledger was serving",
        "host_forked": "A host signed two histories of one chain",
        "decisions_unlogged": "A gate could not write its log",
        "invalid_envelope": "A gate could not use an envelope",
        "invalid_line": "A signed line is not valid",
        "policy_version_reused": "One name and version were published with two digests",
    },
    "Results and weights": {
        "score_mismatch": "A stated score is not the recomputed one",
        "index_mismatch": "The stated index is not the recomputed one",
        "coverage_mismatch": "The stated coverage is not the recomputed one",
        "measurements_contradict": (
            "ci95 is reversed, or robust_skill does not fit the conditions or the retention"
        ),
        "dimensions_mismatch": "dimensions_scored is not the list of scores that are there",
        "score_out_of_range": "A score is outside 0 to 100",
        "dimension_unweighted": "A scored dimension has no weight",
        "weighting_unknown": "No weights are published for it",
        "weighting_ambiguous": "Several weightings reproduce its index and coverage",
        "class_count_mismatch": "It has another number of classes than its task",
        "split_mismatch": "Its split has another origin than its task's",
        "test_set_mismatch": "It was scored on other test cases than its task's",
        "contamination_understated": "It claims less contamination than its task has",
        "attestation_invalid": (
            "It came before its task was restricted, and would have been refused."
            " Only its scores are shown; erase it if it holds patients' records"
        ),
        "shape_mismatch": "A held-out result's totals are not the sealed counts",
        "sealed_set_mismatch": "A held-out result names another digest than the sealed one",
        "run_before_sealing": "A held-out result is dated over 10 minutes before the seal",
        "version_reweighted": (
            "Other weights under a published version's name, or within a major version from 1.0 on"
        ),
    },
    "Passports": {
        "expiry_not_after_issue": "It expires no later than it was issued",
        "issued_in_the_future": "It is dated over a day ahead, and counts as issued when recorded",
        "duplicate_task": "A task is listed twice",
        "spec_version_mismatch": "It does not name the version of one of its evaluations",
        "code_fingerprint_mismatch": (
            "code_fingerprints is not the evaluations' set,"
            " or code_fingerprint is not its one member (null, for several)"
        ),
        "behaviour_version_split": "Its behaviour version is null, so its records disagree",
        "graded_artefact_mismatch": "It names another model, or only the weights' name or hash",
        "envelope_condition_unknown": "Its acquisition envelope has a condition its corpus lacks",
        "envelope_pairing_mismatch": "The envelope's pairing contradicts its corpus",
        "envelope_bands_unsorted": "The bands are not sorted by name, once each",
        "envelope_band_inverted": "A band has ci_low above ci_high",
        "envelope_floor_inside_band": "A band has a floor above ci_low",
        "envelope_off_generator_fitted": "The off-generator check used the target condition",
        "envelope_id_mismatch": "envelope_id does not follow from the envelope",
        "evidence_mismatch": (
            "It changes, adds or hides a number or the protocol of a result on the ledger,"
            " cites a result that it leaves out, or understates its attempts"
        ),
        "evidence_retracted": "A result that it rests on was retracted",
        "evidence_erased": "A result that it rests on was erased",
        "evidence_unsound": "A result that it rests on has a finding",
        "ledger_head_mismatch": "ledger_head is not this log's at that size",
    },
    "SurgEval": {
        "count_mismatch": "A count does not follow from the trials' vectors",
        "vector_mismatch": "A trial's vector contradicts its task, or two trials have one seed",
        "provenance_missing": "It stepped a world, and does not say in which engine",
        "label_mismatch": "Its metrics-only label contradicts its gates or its task",
        "world_mismatch": "Its engine or its package is not the one that its task pins",
        "tier_mismatch": "A conformance report overstates its tier",
    },
    "Etalon": {
        "count_mismatch": "A count does not follow from results.jsonl",
        "interval_mismatch": "A Wilson interval does not follow from its counts",
        "verdict_mismatch": "A requirement's or a gate's verdict is not the re-derived one",
        "coverage_mismatch": "The coverage does not follow from the counts in coverage.json",
        "threshold_mismatch": "The decision's thresholds are not those of its pack",
        "status_mismatch": "The status, or one of its conditions, is not the re-derived one",
        "validity_mismatch": "It claims to last otherwise than until a trigger fires",
        "results_incomplete": "A test does not have one result for each case",
        "fingerprint_ambiguous": "It declares no trigger, or its fingerprint is ambiguous",
        "run_repeated": (
            "Another bundle holds this run, and is as well signed or was moved by a trigger"
        ),
    },
}
