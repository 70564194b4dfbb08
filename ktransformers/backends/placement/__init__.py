"""What goes where: a pure function of the graph and the machine's facts, from headers alone."""
