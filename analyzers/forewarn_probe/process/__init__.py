"""The life of the probe's processes: start-up, the warm parent, and the child that runs one plan."""
