"""From users' files and objects to counts, spots and a reference."""
