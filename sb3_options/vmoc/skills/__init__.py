"""Options that have something of their own to do: each moves along a direction among the state's slow features."""
