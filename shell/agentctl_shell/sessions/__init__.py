"""The one way in to a session, for the commands, the Python API, the server and the workers.

It may import the whole shell. A front end uses `service.Sessions` and the classes of `request`. Read `service` first,
then `local`. What a request means for a stored session is decided in the core's `lifecycle`.
"""
