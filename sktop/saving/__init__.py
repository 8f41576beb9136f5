"""Fitted state to and from each saved format."""
