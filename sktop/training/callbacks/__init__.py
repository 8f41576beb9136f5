"""All that happens around the steps of a fit, as skorch callbacks."""
