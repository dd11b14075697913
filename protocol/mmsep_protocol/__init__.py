"""What clients and the daemon share: messages, errors, framing, times and the connection file."""
