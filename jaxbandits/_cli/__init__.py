"""The command line. It parses and prints, and computes nothing."""
