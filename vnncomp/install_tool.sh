#!/usr/bin/env bash
# Installs Brink into .venv beside this script. PYTHON names a Python of 3.11 or later.
. "$(dirname "$0")/common.sh"
expect "v1" "$@"

"${PYTHON:-python3}" -m venv "$here/.venv"
"$here/.venv/bin/python" -m pip install "$here/.."
brink --version
