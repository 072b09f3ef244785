#!/usr/bin/env bash
# Makes .venv with the pinned versions. uv finds or downloads the Python in .python-version.
set -euo pipefail
cd "$(dirname "$0")"

uv=$(command -v uv || true)
if [ -z "$uv" ]; then
  bootstrap=$(mktemp -d)
  trap 'rm -rf "$bootstrap"' EXIT
  python3 -m pip install --quiet --disable-pip-version-check --target "$bootstrap" uv
  uv=$bootstrap/bin/uv
fi
[ -x .venv/bin/python ] || "$uv" venv .venv
# Without bytecode, every import takes three times as long.
"$uv" pip install --quiet --python .venv --compile-bytecode -r envs/requirements.txt
"$uv" pip install --quiet --python .venv --no-deps --no-build-isolation --editable .
.venv/bin/python -m compileall -q workflow/r2flow
