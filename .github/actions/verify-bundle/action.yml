name: Verify a medledger bundle
description: Check a bundle's integrity and timestamps offline. Needs Python 3.11 and OpenSSL 3.

inputs:
  bundle:
    description: The bundle, as a folder or a zip.
    required: true
  key:
    description: The log's verifier key, or a file that holds it. Never take it from the bundle.
    required: true
  tsa-root:
    description: A PEM file with the roots of the timestamp authorities that you trust.
    required: true
  at:
    description: The time to take as the present, in ISO 8601. By default, now.
    required: false
    default: ""

runs:
  using: composite
  steps:
    - name: Verify the bundle
      shell: bash
      # As variables, the inputs stay data: the shell never parses them.
      env:
        BUNDLE: ${{ inputs.bundle }}
        KEY: ${{ inputs.key }}
        TSA_ROOT: ${{ inputs.tsa-root }}
        AT: ${{ inputs.at }}
      run: |
        python3 -I "$GITHUB_ACTION_PATH/../../../examples/verify_bundle.py" \
          --key="$KEY" --tsa-root="$TSA_ROOT" ${AT:+"--at=$AT"} -- "$BUNDLE"
