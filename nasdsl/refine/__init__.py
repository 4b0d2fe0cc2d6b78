"""From a run to the spec for the next search."""
