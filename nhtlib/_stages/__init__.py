"""Runs the notebooks. It lies outside `report`, so that a stage does not wait for its imports."""

import sys

# nbformat's validator would spend seconds building this optional parser, and never use it.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
