"""The parts of the improved methods: learning from the bridge, and weighing it against labels."""
