"""Every one-place change of a document, for holding two schemas to the same answers."""

import copy

ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, -1.5, 0.5, "", "text", "0.1", "0.2", "Ed25519", "PAIRED_CLASS"),
    *("a" * 12, "a" * 64, "A" * 64, "a" * 64 + "\n", "2026-01-01", "2026-01-01T00:00:00Z"),
    *([], ["text"], [1], [1, 2], [1, 2, 3], [{}], {}, {"extra": 1}, {"score": None}),
]


def places(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def mutations(document, odd_values=ODD_VALUES):
    """Yields (what changed, the changed document). One copy is reused, so use each at once."""
    document = copy.deepcopy(document)
    for path, holder in list(places(document)):
        if isinstance(holder, dict):
            for odd in 1, "text", None:
                holder["unheard_of"] = odd
                yield (*path, "unheard_of", odd), document
            del holder["unheard_of"]
        for key in list(holder) if isinstance(holder, dict) else ():
            kept = holder.pop(key)
            yield (*path, key, "dropped"), document
            holder[key] = kept
        keys = range(len(holder)) if isinstance(holder, list) else holder
        for key in list(keys) if isinstance(holder, dict | list) else ():
            kept = holder[key]
            for odd in odd_values:
                holder[key] = odd
                yield (*path, key, odd), document
            holder[key] = kept


def fullest(schema):
    """An instance that has every member that the schema names."""
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    kind = schema.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        named = {**schema.get("properties", {}), **schema.get("then", {}).get("properties", {})}
        if isinstance(other := schema.get("additionalProperties"), dict):
            named["any_name"] = other
        return {name: fullest(member) for name, member in named.items()}
    if kind == "array":
        return [fullest(schema.get("items", {})) for _ in range(schema.get("minItems", 1))]
    if "pattern" in schema:
        return "a" * (64 if "64" in schema["pattern"] else 12)
    if schema.get("format") == "date-time":
        return "2026-01-01T00:00:00Z"
    return {"string": "text", "number": 0.5, "integer": 1, "boolean": True, "null": None}[kind]
