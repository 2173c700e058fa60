#!/usr/bin/env bash
# Compiles for the instance's shapes. The rules allow 600 s and no analysis, and none is done.
. "$(dirname "$0")/common.sh"
expect "v1 CATEGORY ONNX VNNLIB" "$@"

# A failure here would skip the whole category, so a refused file is left for the run to report.
brink verify "$4" --network "$3" --compile-only --deadline 590 || [ $? -eq 2 ]
