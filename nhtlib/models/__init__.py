"""What is trained. Private: choose and size a model through the run spec."""
