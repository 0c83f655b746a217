// Ships two runs of simulated decisions by docs/format.md: node ship.mjs URL TOKEN PASSPORT_ID
import { createHash, generateKeyPairSync, randomBytes, sign } from "node:crypto";

const [url, token, passportId] = process.argv.slice(2);
const sha256 = (data) => createHash("sha256").update(data).digest();
const { publicKey, privateKey } = generateKeyPairSync("ed25519");
const chain = randomBytes(8).toString("hex");
let [position, head, previousRun] = [0, "0".repeat(64), "0".repeat(64)];

async function post(path, body) {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(url + path, { method: "POST", headers, body });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function line(members, envelope = "") {
  const body = JSON.stringify({ ...members, position: position++, prev_hash: head });
  head = sha256(body).toString("hex");
  return [body, envelope];
}

function decision() {
  const nonce = randomBytes(16).toString("hex");
  const envelope = JSON.stringify({ model_id: "m", confidence: 0.00001, indication: "é", nonce });
  const made = {
    action: "defer_to_human",
    effective_action: "log_only",
    mode: "log_only",
    rule_id: "low-confidence",
    because: "the model is not confident",
    policy: "simulated-policy",
    policy_version: "1",
    passport_id: passportId,
    envelope_hash: `sha256:${sha256(envelope).toString("hex")}`,
    unresolved: [],
    ts: new Date().toISOString(),
  };
  return line({ event: "decision", decision: made, signature_valid: true }, envelope);
}

async function ship(host, rows) {
  const statement = JSON.stringify({
    domain: "medledger/host-run/v1",
    host,
    chain,
    first: position - rows.length,
    count: rows.length,
    previous_run: previousRun,
    lines_sha256: sha256(Buffer.concat(rows.map(([body]) => sha256(body)))).toString("hex"),
    head,
  });
  const signature = sign(null, Buffer.from(statement), privateKey).toString("base64");
  await post("/v1/hosts/runs", [statement, signature, ...rows.flat(), ""].join("\n"));
  previousRun = sha256(statement).toString("hex");
}

const rawKey = publicKey.export({ type: "spki", format: "der" }).subarray(-32);
const { host } = await post("/v1/hosts/keys", JSON.stringify({ public_key_b64: rawKey.toString("base64") }));
await ship(host, [line({ event: "opened", chain, previous_chain: null }), decision()]);
await ship(host, [decision(), line({ event: "closed", clean: true })]);
