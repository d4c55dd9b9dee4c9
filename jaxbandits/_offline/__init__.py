"""Evaluating a policy on a log."""
