"""What is trained on. Private: choose a data set and its edition through the run spec."""
