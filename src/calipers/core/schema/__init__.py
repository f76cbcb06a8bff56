"""The structs of a report. They define its JSON, from which the JSON Schema is generated."""
