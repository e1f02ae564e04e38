"""Only for files that the first release saved: see `report`."""
