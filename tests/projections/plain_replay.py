"""The answers that a log implies, by one pass over its events, with none of the product's rules.

It knows only what test_histories.py records: scores that are stated, under weights that are named.
"""

from collections import Counter, defaultdict

from medledger.standards.instants import parse_instant

SEVEN = {"accuracy": 0.25, "calibration": 0.15}


class Replay:
    def __init__(self, events, time):
        self.time, self.weights = time, {"medeval-1-v0.1": ("0.1", SEVEN)}
        self.tasks, self.runs, self.attempts, self.retracted = {}, [], [], set()
        self.passports, self.ended, self.own, self.decisions = {}, set(), set(), []
        for event in events:
            getattr(self, event.type.replace(".", "_"), lambda *_: None)(event, event.payload)

    def spec_published(self, _, payload):
        self.weights[payload["weighting"]] = payload["version"], payload["weights"]

    def task_registered(self, _, payload):
        self.tasks[payload["task"]] = payload["modality_class"]

    def interest_declared(self, _, payload):
        self.own.update(payload["models"])

    def evaluation_recorded(self, event, payload):
        self.runs.append(payload["record"] | {"sha256": payload["sha256"], "seq": event.seq})

    def heldout_scored(self, _, payload):
        self.attempts.append(payload["result"] | {"sha256": payload["sha256"]})

    def evaluation_retracted(self, _, payload):
        self.retracted.add(payload["sha256"])

    def decision_recorded(self, event, payload):
        self.decisions.append((payload["passport_sha256"], event.recorded))

    def passport_issued(self, event, payload):
        passport = payload["passport"]
        heldout = passport["computed"]["heldout"] or {"entries": []}
        new = {
            "model": passport["subject"]["model_id"],
            "key": passport["issuer"]["public_key_b64"],
            "issued": parse_instant(passport["issued_utc"]),
            "expiry": parse_instant(passport["expiry_utc"]),
            "recorded": event.recorded,
            "grounds": {passport["spec_version"], *(e["generation"] for e in heldout["entries"])},
            "sources": {source["sha256"] for source in passport["computed"]["sources"]},
            "words": [],
            "spans": [],
        }
        kin = [one for one in self.passports.values() if one["model"] == new["model"]]
        words = sorted(word for one in kin for word in one["words"])
        if new["grounds"] & self.ended and new["expiry"] > event.recorded:
            self._set(new, "expired", event.recorded)
        elif any(one["issued"] > new["issued"] for one in kin):
            new["status"] = "superseded"
        else:
            held_back = words and words[-1][1] != "active"
            self._set(new, "suspended" if held_back else "active", event.recorded)
        for one in kin:
            if one["issued"] <= new["issued"] and self._is_live(one, event.recorded):
                one["status"] = "superseded"
        self.passports[payload["sha256"]] = new

    def passport_suspended(self, event, payload, status="suspended"):
        self._set(self.passports[payload["sha256"]], status, event.recorded, event.seq)

    def passport_reinstated(self, event, payload):
        self.passport_suspended(event, payload, "active")

    def passport_revoked(self, event, payload):
        self.passport_suspended(event, payload, "revoked")

    def generation_retired(self, event, payload):
        self._end(payload["generation"], event.recorded)

    def spec_superseded(self, event, payload):
        self._end(payload["version"], event.recorded)

    def issuer_compromised(self, event, payload):
        start = parse_instant(payload["from_utc"])
        for one in self.passports.values():
            is_since = max(one["issued"], one["recorded"]) >= start
            is_news = one["status"] != "revoked" or one["since"] > start
            if one["key"] == payload["public_key_b64"] and is_since and is_news:
                self._set(one, "revoked", start, event.seq)

    def statuses(self):
        return {
            sha256: "expired"
            if one["status"] in ("active", "suspended") and one["expiry"] <= self.time
            else one["status"]
            for sha256, one in self.passports.items()
        }

    def on_retracted_evidence(self):
        return {sha256 for sha256, one in self.passports.items() if one["sources"] & self.retracted}

    def expiring(self, within):
        due = [s for s, one in self.passports.items() if self._is_live(one, self.time)]
        due = [s for s in due if self.passports[s]["expiry"] <= self.time + within]
        return sorted(due, key=lambda sha256: self.passports[sha256]["expiry"])

    def exposure(self, sha256):
        times = [time for named, time in self.decisions if named == sha256]
        spans = self.passports[sha256]["spans"]
        return len(times), sum(any(a <= time < b for a, b in spans) for time in times)

    def task_boards(self):
        by_board = defaultdict(dict)
        for run in sorted(
            self.runs, key=lambda r: (r["sha256"] not in self.retracted, r["timestamp"], r["seq"])
        ):
            weighting = run["weighting"] if run["weighting"] in self.weights else None
            by_board[run["task"], weighting][run["model_id"]] = self._index(run, weighting)
        return by_board

    def class_boards(self):
        by_class = defaultdict(list)
        for (task, weighting), indices in self.task_boards().items():
            stands = any(
                (run["task"], run["weighting"]) == (task, weighting)
                and run["sha256"] not in self.retracted
                for run in self.runs
            )
            if task in self.tasks and weighting and stands:
                by_class[self.tasks[task], weighting].append(indices)
        return {
            key: {
                model: None if None in each else round(sum(each) / len(each), 6)
                for model in set().union(*boards)
                for each in [[board.get(model) for board in boards]]
            }
            for key, boards in by_class.items()
        }

    def heldout(self):
        """Each model's attempts, and the hits of the latest that stands."""
        counted = Counter((one["generation"], one["model_id"]) for one in self.attempts)
        standing = {
            (one["generation"], one["model_id"]): sum(one["correct"])
            for one in sorted(self.attempts, key=lambda one: one["timestamp"])
            if one["sha256"] not in self.retracted
        }
        return {key: (count, standing.get(key)) for key, count in counted.items()}

    def _index(self, run, weighting):
        is_barred = "error" in run or run["sha256"] in self.retracted
        if is_barred or weighting is None or run["task"] not in self.tasks:
            return None
        weights = self.weights[weighting][1]
        scores = {name: dimension["score"] for name, dimension in run["dimensions"].items()}
        index = sum(weights[n] * scores[n] for n in scores) / sum(weights[n] for n in scores)
        return round(index, 6) if abs(index - run["composite"]["index"]) < 0.01 else None

    def _is_live(self, one, time):
        return one["status"] in ("active", "suspended") and one["expiry"] > time

    def _end(self, ground, time):
        self.ended.add(ground)
        for one in self.passports.values():
            is_spent = one["status"] in ("revoked", "expired") or one["expiry"] <= time
            if ground in one["grounds"] and not is_spent:
                self._set(one, "expired", time)

    def _set(self, one, status, time, seq=None):
        one["status"], one["since"] = status, time
        if seq is not None:
            one["words"].append((seq, status))
        if status == "active":
            one["spans"] = [(start, min(stop, time)) for start, stop in one["spans"]]
        else:
            one["spans"].append((time, float("inf")))


def ranks_of(indices):
    return {
        model: index is not None
        and (1 + sum(other is not None and other > index for other in indices.values()), index)
        for model, index in indices.items()
    }
