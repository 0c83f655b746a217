"""Trust Runtime section 3.4 read straight off the page, with no thought for speed."""

import re
from datetime import UTC, datetime


def naive(passport, envelope, policy, now, signature_valid):
    """Returns the id of the rule that fires, and the unresolved paths."""
    runtime = {
        "now": now,
        "signature_valid": signature_valid,
        "passport_present": passport is not None,
    }
    world, unresolved = {"passport": passport, "inference": envelope, "runtime": runtime}, []
    fired = next((r["id"] for r in policy["rules"] if holds(r["when"], world, unresolved)), None)
    return fired, sorted(set(unresolved), key=unresolved.index)


def holds(condition, world, unresolved):
    if "not" in condition:
        return not holds(condition["not"], world, unresolved)
    for name, join in ("all", all), ("any", any):
        if name in condition:
            answers = [holds(part, world, unresolved) for part in condition[name]]
            return join(answers)
    answer, unread = leaf(condition, world)
    unresolved += unread
    return answer


def look_up(path, value):
    for step in path.split("."):
        if type(value) is list and step.isdigit():
            value = dict(enumerate(value)).get(int(step))
        else:
            value = value.get(step) if type(value) is dict else None
    return value


def instant(text):
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def typed(value):
    if type(value) is list:
        return "list", [typed(item) for item in value]
    if type(value) is dict:
        return "object", {key: typed(item) for key, item in value.items()}
    return {int: "number", float: "number"}.get(type(value), type(value).__name__), value


def leaf(said, world):
    path, op, other = said["path"], said["op"], said.get("ref", said["path"])
    left = look_up(path, world)
    right = look_up(said["ref"], world) if "ref" in said else said.get("value")
    if op == "exists":
        return (left is not None) == said.get("value", True), []
    if op.endswith("_than"):
        return age(said, instant(left), instant(world["runtime"]["now"]))
    if op == "within_envelope":
        found = roll_up(left, right)
        return (
            (False, [path, other])
            if found is None
            else (found.startswith(said.get("value", "within")), [])
        )
    read = instant if "as" in said else lambda value: value
    if op in ("in", "not_in"):
        members = [
            read(m) for m in (right if type(right) is list else [] if right is None else [right])
        ]
        unread = [path] if read(left) is None else []
        if ("ref" in said and right is None) or ("as" in said and None in members):
            unread.append(other)
        is_member = read(left) is not None and typed(read(left)) in map(typed, members)
        return is_member == (op == "in"), unread
    return compare(op, read(left), read(right), path, other)


def compare(op, left, right, path, other):
    if left is None or right is None:
        return False, [name for name, value in [(path, left), (other, right)] if value is None]
    if op in ("==", "!="):
        return (typed(left) == typed(right)) == (op == "=="), []
    if typed(left)[0] != typed(right)[0] or typed(left)[0] not in ("number", "str"):
        return False, [path]
    return {"<": left < right, "<=": left <= right, ">": left > right, ">=": left >= right}[op], []


def age(said, then, now):
    if then is None or now is None:
        return False, [p for p, v in [(said["path"], then), ("runtime.now", now)] if v is None]
    units = {"W": 604_800, "D": 86_400, "H": 3600, "M": 60, "S": 1}
    span = sum(int(n) * units[unit] for n, unit in re.findall(r"(\d+)([A-Z])", said["value"]))
    return now - then > span if said["op"] == "older_than" else now - then < span, []


def roll_up(site, bands):
    """For well-formed bands only: the written cases cover the malformed."""
    if type(site) is not dict or type(bands) is not dict or "parameters" not in bands:
        return None
    if site.get("feature_vector_version") != bands["generator_version"]:
        return None
    states = []
    for band in bands["parameters"]:
        low, high, seen = band["ci_low"], band["ci_high"], site["features"].get(band["name"])
        grace = bands.get("edge_tolerance", 0.25) * (high - low)
        floor = low - grace if band["floor"] is None else band["floor"]
        if seen is None or seen["ci_low"] > seen["ci_high"]:
            states.append("warn:incomplete")
        elif low <= seen["ci_low"] and seen["ci_high"] <= high:
            continue
        elif seen["ci_high"] < floor or seen["ci_low"] > high + grace:
            states.append("outside")
        else:
            above = seen["ci_low"] >= low and seen["ci_high"] <= high + grace
            below = seen["ci_high"] <= high and seen["ci_low"] >= floor
            states.append("warn:marginal" if above or below else "warn:unresolved_at_n")
    order = ["outside", "warn:incomplete", "warn:unresolved_at_n", "warn:marginal"]
    return next((state for state in order if state in states), "within")
