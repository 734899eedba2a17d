"""From instruments' files and tables to intensities by scan and mass."""
