"""`nht verify` and `nht certify`, which check the records and the trainer. No stage imports it."""
