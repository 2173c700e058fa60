#!/usr/bin/env bash
# Writes unsat, sat with a witness, timeout, unknown or error to RESULT.
. "$(dirname "$0")/common.sh"
expect "v1 CATEGORY ONNX VNNLIB RESULT SECONDS" "$@"

echo timeout >"$5"
answer=$(brink verify "$4" --network "$3" --deadline "$6") || answer=error
# The competition does not know the word of VNN-LIB 2.0.
[ "$answer" = timed-out ] || printf '%s\n' "$answer" >"$5"
