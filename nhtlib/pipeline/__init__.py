"""The steps that `dvc.yaml` runs. Private."""
