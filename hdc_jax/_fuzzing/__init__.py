"""The search for a small mutation that changes a label."""
