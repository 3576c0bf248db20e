"""Turn command-line overrides and YAML files into checked configs. Start at compose.py."""
