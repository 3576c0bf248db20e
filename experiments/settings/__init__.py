"""From command-line overrides and YAML files to checked configs."""
