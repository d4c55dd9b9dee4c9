"""The vocabulary that every layer shares, and the checks of users' arguments."""
