"""What is minimised: small classes over pure losses. They know no algorithm."""
