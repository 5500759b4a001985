"""The parts that policies are made of. They know no algorithm."""
