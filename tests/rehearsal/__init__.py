"""The stand-ins and the driver behind scripts/rehearse.sh."""
