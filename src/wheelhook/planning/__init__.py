"""From requirements to a plan whose every wheel is verified and inspected."""
