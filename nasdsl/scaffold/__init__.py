"""From data to a first spec: `nasdsl init`."""
