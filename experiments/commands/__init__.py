"""The subcommands of `samrpo`."""
