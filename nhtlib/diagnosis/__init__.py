"""`diagnose` and `NormMonitor`, which read and log a user's own training.

Every source becomes one table, a `Log` (`sources.py`), and one analysis reads it (`findings.py`).
Nothing else in the library depends on this package. `nhtlib` and `nht` only pass its names on.
"""
