import json
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from medledger.harness.conditions import CORRUPTIONS, all_of
from tests.support.cli import save
from tests.support.scoring import board, task_file, write

TABLE = "label,p0,p1\n0,0.9,0.1\n0,0.4,0.6\n1,0.2,0.8\n1,0.3,0.7\n"
LABELS = [["case_id", "label"], ["a", 0], ["b", 0], ["c", 1], ["d", 1]]
SAID = [["d", 0.3, 0.7], ["a", 0.9, 0.1], ["c", 0.2, 0.8], ["b", 0.4, 0.6]]
HEAD = ["case_id", "p0", "p1"]


def scored(cli, text, status=0):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return cli("score", "t.csv", "--classes", 2, "--json", status=status).json


def vendors(cli, *rows, head=HEAD, labels=LABELS, more=(), task="t", status=0):
    files = write("p.csv", head, *rows), "--labels", write("l.csv", *labels)
    about = "--task", task_file(task), "--model", "m"
    return cli("score", *files, *about, *more, "--json", status=status).json


def test_a_table_supports_four_dimensions(cli):
    record = scored(cli, TABLE)
    assert {name: raw["score"] for name, raw in record["dimensions"].items()} == pytest.approx(
        {"accuracy": 50, "calibration": 0, "subgroup": 0, "uncertainty": 88.1579}
        | dict.fromkeys(["acquisition", "corruption", "limited_data"]),
        abs=1e-3,
    )
    assert record["composite"]["coverage"] == 0.55
    assert record["limitations"]["subgroup_basis"] == "fallback: worst class recall"
    assert record["artefact"]["predictions_sha256"] == sha256(TABLE.encode()).hexdigest()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").upper(),
        TABLE.replace(",", " , "),
        "sep=,\nOur predictions, by label,,\n,,\n" + TABLE.replace("\n", ",,\n\n"),
        TABLE.replace("\n0,", "\n0.0,").replace("0.9", '"0,9"'),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(cli, saved):
    assert scored(cli, saved)["dimensions"] == scored(cli, TABLE)["dimensions"]


def test_an_npz_file_reads_as_its_csv_does(cli):
    cells = np.loadtxt(TABLE.splitlines()[1:], delimiter=",")
    np.savez("t.npz", labels=cells[:, :1].astype("u1"), probabilities=cells[:, 1:])
    record = cli("score", "t.npz", "--classes", 2, "--json").json
    assert record["dimensions"] == scored(cli, TABLE)["dimensions"]
    np.savez("t.npz", labels=np.array([{}]), probabilities=cells[:, 1:])
    assert "allow_pickle" in cli("score", "t.npz", "--classes", 2, status=1).err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TABLE + "\n1,0.5,0.6", "row 7: the probabilities sum to 1.1"),
        (TABLE + "1,NaN,0.5", "row 6: p0 is empty or NaN"),
        (TABLE + "1,0.5", "row 6: p1 is empty or NaN"),
        (TABLE + "1,-0.5,1.5", "row 6: p0 is -0.5"),
        (TABLE + "1,50%,50%", "row 6: p0 is '50%'"),
        (TABLE + "1,true,0", "row 6: p0 is 'true'"),
        (TABLE + "2,0.5,0.5", "row 6: label is '2', which is not one of the 2 declared"),
        (TABLE + "1,0,5,0,5", "row 6 has more cells"),
        (TABLE.replace("p1", "p1,p2"), "has a column p2"),
        (TABLE.replace("p1", "P0"), "two columns named p0"),
        (TABLE.replace("label", "case"), "--labels"),
        ("label,p0,p1\n", "no rows"),
        ("", "no header"),
        (TABLE.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_row(cli, text, said):
    assert said in scored(cli, text, status=1)["detail"]


def test_only_the_operators_labels_and_groups_count(cli):
    lying = [[*row, int(row[2] > 0.5), "easy"] for row in SAID]
    record = vendors(cli, *lying, head=[*HEAD, "label", "subgroup"])
    assert record["dimensions"] == scored(cli, TABLE)["dimensions"]
    assert "own_labels" not in record


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (SAID[:3], "lacks 1 of the 4 cases, such as 'b'"),
        ([*SAID, ["b", 1, 0]], "row 6: the case 'b' is there twice"),
        ([*SAID, ["e", 1, 0]], "row 6: the case 'e' is not among"),
    ],
)
def test_a_vendor_answers_each_case_once(cli, rows, said):
    assert said in vendors(cli, *rows, status=1)["detail"]


def test_conditions_count_only_if_the_operator_set_them_and_all_are_there(cli):
    head, clean = [*HEAD, "condition", "severity"], [[*row, "", ""] for row in SAID]

    def under(*conditions):
        rows = [[case, 1, 0, *one] for one in conditions for case, *_ in SAID]
        asked = [[*row, *one] for one in [("clean", ""), *conditions] for row in LABELS[1:]]
        return vendors(cli, *clean, *rows, head=head, labels=[LABELS[0] + head[3:], *asked])

    whole = under(("Site:North", ""), *all_of(CORRUPTIONS))
    assert (whole["protocol"], whole["composite"]["coverage"]) == ("A", 0.9)
    assert [whole["dimensions"]["acquisition"][name] for name in ("score", "kappa")] == [0, 0]
    part = under(("contrast", 1))
    assert part["dimensions"]["corruption"]["score"] is None
    assert "1 of its 21" in part["limitations"]["notes"]
    copied = [[*row, "site:b", ""] for row in SAID]
    assert "no condition site:b" in vendors(cli, *clean, *copied, head=head, status=1)["detail"]


def test_a_recorded_table_is_ranked_and_its_digest_reaches_the_passport(cli):
    cli("init")
    digests = [vendors(cli, *SAID, more=["--record"])["artefact"]["predictions_sha256"]]
    Path("own.csv").write_text(TABLE)
    for more in [], ["--labels", write("own.csv", *np.c_[LABELS, [HEAD[1:]] + [[1, 0]] * 4])]:
        said = cli("score", "own.csv", "--task", "t", "--model", "own", "--record", *more).err
        assert "not ranked: its table of predictions brought its own labels" in said
    assert {name: row["rank"] for name, row in board(cli, "t").items()} == {"m": 1, "own": None}
    assert "fallback: worst class recall" in cli("report-card", "m").out
    key = cli("issuer", "keygen", "key", "--json").json["public_key_b64"]
    cli("issuer", "add", "lab", "--public-key", key)

    def graded(out):
        cli("passport", "issue", "m", "--key", "key", "--expires", "9d", "--out", out)
        return json.loads(Path(out).read_text())["graded_artefact"]

    assert graded("one.json")["predictions_sha256"] == digests[0]
    second = vendors(cli, *SAID[::-1], more=["--record"], task="u")
    digests.append(second["artefact"]["predictions_sha256"])
    both = graded("two.json")
    assert (both["predictions_sha256"], both["tasks"]) == (None, ["t", "u"])
    assert all(digest in both["note"] for digest in digests)


def test_a_sealed_set_is_checked_and_scored_to_counts(cli):
    cli("init")
    sealing = "--file", write("s.csv", *LABELS), "--classes", 2, "--class-counts", "2,2"
    cli("heldout", "seal", "g", *sealing)
    command = "heldout", "score", "g", "s.csv", "--model", "m", "--predictions", "p.csv", "--json"
    write("p.csv", HEAD, *SAID)
    answer = cli(*command).json
    assert (answer["correct"], answer["total"], answer["findings"]) == ([1, 2], [2, 2], [])
    write("s.csv", *LABELS[:-1], ["d", 0])
    assert "the set that was sealed has" in cli(*command, status=1).err
    (row,) = cli("heldout", "list", "--json").json["generations"][0]["rows"]
    assert (row["score_micro"], row["attempts"]) == (50_000_000, 1)


def test_a_task_is_registered_with_its_test_set_and_holds_results_to_it(cli):
    cli("init")
    vendors(cli, *SAID[:3], more=["--record"], status=1)
    assert cli("task", "list", "--json").json["tasks"] == []
    first = vendors(cli, *SAID, more=["--record"])
    assert vendors(cli, *SAID, labels=LABELS[:1] + LABELS[:0:-1])["composite"] == first["composite"]
    assert "other case ids" in vendors(cli, *SAID[1:], labels=LABELS[:4], status=1)["detail"]
    elsewhere = vendors(cli, *SAID[1:], labels=LABELS[:4], more=["--data", "none"])
    cli("import", save("other.json", elsewhere | {"model_id": "easy"}))
    assert [found["code"] for found in board(cli, "t")["easy"]["findings"]] == ["test_set_mismatch"]
    terms = "--source", "simulated", "--licence", "none", "--classes", 2, "--split", "minted"
    amending = "task", "add", "t", *terms, "--modality-class", "tabular", "--access", "public"
    assert first["test_set_sha256"] in cli(*amending, "--reason", "published", status=1).err
    cli(*amending, "--reason", "published", "--test-set", first["test_set_sha256"])
