"""Looking at a whole host: its survey, the description of its devices, and its snapshot."""
