"""`top`: rates for each RX queue, as a live view, plain reports or JSON."""
