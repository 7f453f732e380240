"""What a wheel's compiled code needs from the device."""
