"""`agentctl deny`."""

from agentctl.cli.commands.approve import decision_command

deny = decision_command(False, "Refuse waiting calls, and continue the session.")
