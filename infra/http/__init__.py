"""HTTP between roles, over mutual TLS."""
