"""The Gemini wire formats."""
