"""Users' tables and parallel text, and data sets on the Hub."""
