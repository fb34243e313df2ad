"""What a notebook shows: plots, the live table and the topic tree."""
