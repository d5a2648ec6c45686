"""Plan, execute and restore. Nothing here names a setting, or imports a single kind."""
