"""Running the blocks of the `code` protocol. Only this folder imports pydantic-monty."""
