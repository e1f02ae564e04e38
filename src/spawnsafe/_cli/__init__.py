"""The `spawnsafe` command (`main` and its subcommands), and plugins for pytest and PyInstaller."""
