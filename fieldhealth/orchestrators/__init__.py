"""Thin layers over `Project.run`. Each module imports its orchestrator, and nothing else imports the module."""
