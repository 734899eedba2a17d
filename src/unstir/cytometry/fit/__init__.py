"""From transformed events to components, their tree, and labels."""
