"""One module a label format. Each has `find(source)`, which gives its `Labels`, or None if there are none."""
