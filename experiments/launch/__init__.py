"""From configs to finished runs: planning, launching and following them."""
