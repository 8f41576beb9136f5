"""What a fit does with the user's skorch callbacks."""
