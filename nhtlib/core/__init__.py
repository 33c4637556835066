"""What every other package needs: the project's files, errors, messages, and V. Private."""
