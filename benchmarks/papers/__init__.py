"""One benchmark for each paper, which sets Brink's tables and figures beside the paper's values.

    python -m benchmarks.papers.deepz FOLDER [PART ...]
    python -m benchmarks.papers.mimicry FOLDER [PART ...]
    python -m benchmarks.papers.hdtest FOLDER [PART ...]

The figures go to FOLDER, and so do the long measurements. Those that are there already are kept.
"""

import os

# onnxruntime reports usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
