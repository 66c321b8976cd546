"""The OpenAI wire formats."""
