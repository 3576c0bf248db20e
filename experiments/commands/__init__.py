"""The subcommands of `samrpo`. Each has a module, whose `main(arguments)` returns the exit status."""
