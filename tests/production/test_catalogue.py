"""Every fault in ../shared/FAULTS.md, and the tests that would catch it here."""

import ast
from functools import cache

import pytest

from tests.support.needs import ROOT, need_shared

KNOWN, STORAGE = "production/test_known_faults", "production/test_storage_faults"
CONTRACT, TREE, NOTES = "ledger/test_contract", "ledger/test_tree", "ledger/test_notes"
INTEGRITY, LIES = "audit/test_integrity", "audit/test_lying_operator"
SERVER, RECEIPTS = "api/test_server", "api/test_cli_audit"
CUSTODY, ERASURE = "service/test_custody", "service/test_erasure"
PASSPORTS, QUERIES = "service/test_passports", "projections/test_queries"

# By the first cell of each row: a file under tests/, and a test's name without `test_`.
CAUGHT_BY = {
    "1": [
        (KNOWN, "each_column_of_the_log_changed_in_turn_is_caught_or_changes_no_evidence"),
        (KNOWN, "each_column_of_each_projection_changed_in_turn_is_named"),
        (INTEGRITY, "a_changed_byte_in_any_file_fails_and_the_file_is_named"),
    ],
    "2": [(INTEGRITY, "every_removed_run_is_named_exactly")],
    "3": [
        (NOTES, "a_receipt_binds_its_entry_payload_and_proof"),
        (INTEGRITY, "trust_comes_from_the_auditor_alone"),
    ],
    "4": [
        (TREE, "the_public_consistency_vectors"),
        (KNOWN, "a_first_look_says_that_it_had_no_earlier_checkpoint"),
    ],
    "5": [
        (INTEGRITY, "a_missing_cut_emptied_or_lengthened_file_fails_and_is_named"),
        (RECEIPTS, "a_valid_proof_or_anchor_of_another_entry_fails"),
        (
            "audit/test_lying_payloads",
            "a_missing_or_retyped_field_gives_a_verdict_and_never_a_crash",
        ),
    ],
    "6": [
        (KNOWN, "proofs_hold_though_a_commit_lands_between_any_two_of_their_reads"),
        (SERVER, "four_processes_appending_at_once_make_one_chain"),
    ],
    "7": [
        (CONTRACT, "every_entry_proves_across_tiles_and_restarts"),
        (CUSTODY, "an_auditor_who_pinned_any_key_follows_rotations_and_old_receipts_still_verify"),
    ],
    "8": [(CONTRACT, "a_retry_returns_the_original_entry_after_growth_and_a_restart")],
    "9": [
        (KNOWN, "a_frozen_bundle_still_verifies_by_both_verifiers"),
        ("frozen/test_frozen", "the_ledger_opens_whole_and_goes_on"),
    ],
    "10": [(CONTRACT, "bytes_come_back_exactly")],
    "11": [(KNOWN, "no_writer_overtakes_one_that_is_paused_before_its_commit")],
    "12": [(KNOWN, "rollbacks_an_idle_transaction_and_a_restart_leave_no_gap_and_stall_nothing")],
    "13": [
        (SERVER, "appends_resume_after_postgresql_crashes"),
        (KNOWN, "the_scheduler_resumes_after_postgresql_was_down_and_health_shows_the_lag"),
    ],
    "14": [
        (KNOWN, "an_event_of_an_unknown_type_stops_a_rebuild_by_name_and_keeps_the_old_rows"),
        (KNOWN, "a_newer_format_is_named_by_the_verifier_and_is_no_failure"),
        (KNOWN, "newer_rules_are_named_by_the_verifier_and_are_no_failure"),
        (KNOWN, "newer_rules_stop_a_rebuild_by_name"),
    ],
    "15": [
        (CONTRACT, "retries_at_once_from_two_processes_make_one_entry"),
        (SERVER, "kill_9_during_concurrent_appends_loses_nothing_acknowledged"),
    ],
    "16": [("api/test_http", "decisions_answer_201_then_200_then_409")],
    "17": [(QUERIES, "decision_filters_pages_and_counts_equal_a_scan")],
    "18": [
        (QUERIES, "export_and_rebuild_work_with_every_projection_destroyed"),
        ("api/test_cli", "a_damaged_store_is_exported_for_the_verifier_to_name"),
    ],
    "19": [
        (STORAGE, "each_write_fails_both_ways_and_nothing_is_lost"),
        (STORAGE, "a_commit_that_lands_after_its_retry_began_is_not_doubled"),
    ],
    "20": [
        (ERASURE, "a_marker_in_a_shipped_decision_is_found_then_erased_and_found_nowhere"),
        (ERASURE, "a_marker_in_a_result_is_found_then_erased_and_found_nowhere"),
        (CONTRACT, "one_payload_can_be_erased_and_every_proof_still_holds"),
    ],
    "21": [(KNOWN, "logs_that_end_just_before_at_and_just_after_a_rotation_verify")],
    "22": [(KNOWN, "anchors_verify_ten_years_after_their_authoritys_certificates_expired")],
    "23": [(KNOWN, "the_signer_is_found_among_reordered_extra_and_foreign_certificates")],
    "24": [
        (PASSPORTS, "expiry_is_recorded_once_with_two_schedulers_after_downtime"),
        (PASSPORTS, "a_passport_reads_as_expired_from_its_date_while_no_job_runs"),
        (SERVER, "the_scheduler_of_two_workers_expires_once_and_anchors_at_openssl"),
    ],
    "25": [
        (CONTRACT, "commits_are_durable_even_if_the_server_says_otherwise"),
        (SERVER, "kill_9_during_concurrent_appends_loses_nothing_acknowledged"),
    ],
    "Yeti 2022 certificate log": [
        (CUSTODY, "the_scrub_reports_damage_in_the_health_check_until_it_is_mended"),
        (KNOWN, "the_scrub_finds_a_flipped_bit_in_any_stored_hash"),
        (KNOWN, "a_server_scrubs_by_itself_and_reports_a_flipped_bit"),
    ],
    "Venafi certificate log, 2017": [
        (CUSTODY, "a_restored_database_halts_the_ledger_which_keeps_serving_reads"),
        (STORAGE, "the_restore_guard_knows_a_commit_that_only_its_retry_acknowledged"),
    ],
    "immudb CVE-2022-36111": [
        (TREE, "every_proof_of_a_small_tree_holds_and_no_spoiled_one_does"),
        (INTEGRITY, "an_entry_changed_along_with_its_tile_is_named_by_the_chain"),
        (LIES, "a_well_signed_log_must_still_be_a_chain"),
    ],
    "immudb CVE-2022-39199": [
        (NOTES, "a_key_speaks_for_its_own_origin_only"),
        (INTEGRITY, "trust_comes_from_the_auditor_alone"),
    ],
    "cosign CVE-2026-22703": [
        (RECEIPTS, "a_valid_proof_or_anchor_of_another_entry_fails"),
        ("api/test_cli", "a_saved_answer_must_say_what_its_receipt_proves"),
    ],
}


@cache
def functions_in(file):
    body = ast.parse((ROOT / "tests" / f"{file}.py").read_text()).body
    return {node.name for node in body if isinstance(node, ast.FunctionDef)}


def test_every_row_of_the_catalogue_has_an_entry_and_no_entry_is_stale():
    blocks = need_shared("FAULTS.md").read_text().split("\n\n")
    rows = [row for block in blocks if block.startswith("|") for row in block.splitlines()[2:]]
    assert [row.split("|")[1].strip() for row in rows] == list(CAUGHT_BY)


@pytest.mark.parametrize("row", CAUGHT_BY)
def test_each_entry_names_tests_that_exist(row):
    assert CAUGHT_BY[row]
    for file, name in CAUGHT_BY[row]:
        assert f"test_{name}" in functions_in(file)
