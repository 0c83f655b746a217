#!/usr/bin/env bash
# Makes the demo's evaluations, in service/demo/results. `make demo-results` runs it.
set -euo pipefail
cd "$(dirname "$0")"
out=../../service/demo/results
tasks=$(mktemp -d)
trap 'rm -rf "$tasks"' EXIT

python tasks.py "$tasks"
rm -rf "$out"
medledger evaluate "$tasks"/*.json --out "$out" --model models.py:logistic
medledger evaluate "$tasks"/digits.json --out "$out" --model net=models.py:small_net \
  --model models.py:forest --model models.py:tree
medledger evaluate "$tasks"/digits.json --out "$out" --model net=models.py:large_net
medledger evaluate "$tasks"/{breast-cancer,diabetes}.json --out "$out" --model models.py:boosting \
  --model centroids=models.py:Centroids --model models.py:neighbours
cp "$tasks"/*.json "$out"
