"""What a wheel imports and provides, read from its source without running any."""
