"""What studies return, with their files and plots."""
