"""The improved methods: learning from the bridge, and weighing it against labels."""
