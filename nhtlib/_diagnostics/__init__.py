"""The paper's diagnostics for any training run: `NormMonitor` and `diagnose`."""
