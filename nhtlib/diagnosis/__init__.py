"""`diagnose` and `NormMonitor`, which read and log a user's own training.

Nothing else in the library depends on this package. `nhtlib` and `nht` only pass its names on.
"""
