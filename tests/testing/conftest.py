from api.conftest import as_the_user  # noqa: F401
