"""The groups of options that subcommands share."""
