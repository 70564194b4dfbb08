"""The torch back end: the same ops on any torch device, with the CPU's experts running beside it."""
