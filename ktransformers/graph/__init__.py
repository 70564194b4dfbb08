"""A model as a flat list of coarse ops, and the step that a back end runs it on."""
