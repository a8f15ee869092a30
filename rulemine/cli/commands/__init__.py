"""The subcommands, each of which is registered when its module is imported."""
