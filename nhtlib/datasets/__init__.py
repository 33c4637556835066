"""What is trained on. Private: choose a task and an edition through the run spec."""
