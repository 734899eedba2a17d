"""FCS files and tables of events."""
