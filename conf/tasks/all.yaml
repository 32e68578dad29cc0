# Every combination of protocol.ways classes.
