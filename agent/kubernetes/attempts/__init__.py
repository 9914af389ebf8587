"""Creating, placing, observing and deleting an attempt's objects."""
