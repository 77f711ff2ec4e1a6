"""The NAME.dtps directory: its model, schema, writer and reader. See docs/internals/bundle.md."""
