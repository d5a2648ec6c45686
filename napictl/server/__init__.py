"""All that napictl knows of servers: recognising, observing, placing and guarding them."""
