"""Tests on a cluster that runs pods. This is a package so that its fixtures end when its last test does."""
