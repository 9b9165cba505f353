"""Steps whose results come later than their records."""
