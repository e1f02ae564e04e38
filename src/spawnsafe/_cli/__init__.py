"""The `spawnsafe` command (`main` and a module for each subcommand), and two tools' plugins."""
