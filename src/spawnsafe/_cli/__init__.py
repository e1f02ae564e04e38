"""The `spawnsafe` command, and the plugins for pytest and PyInstaller."""
