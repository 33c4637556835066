"""`nht bench`: sweeps timed beside a plain PyTorch script."""
