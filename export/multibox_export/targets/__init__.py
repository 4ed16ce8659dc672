"""Models in the forms that other programs load. `exporting.export_target` writes them."""
