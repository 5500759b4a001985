"""What every other package stands on: rules for values, files, spaces and masks."""
